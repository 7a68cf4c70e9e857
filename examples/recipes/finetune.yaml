# Fine-tuning on your own photos. It is what `grit train --data photos/captions.csv` runs without a recipe.
output_dir: runs/finetune
data: captions.csv
auto: true  # the model, the vocabulary, the steps and the rate, unless they are set here
