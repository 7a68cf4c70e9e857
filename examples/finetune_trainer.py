"""Fine-tune a captioner with transformers' own Trainer, whole or with LoRA.

python examples/finetune_trainer.py photos/captions.csv runs/mine --lora
"""

import argparse

from datasets import Image
from transformers import AutoProcessor, Trainer, TrainingArguments

from transformers_grit import GritForCaptioning, grit_mini
from transformers_grit.data import CaptionCollator, check_dataset, load_captions
from transformers_grit.training import adapt_vocabulary

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="an annotation file, a folder or a Hub data set")
parser.add_argument("output_dir")
parser.add_argument("--model", help="a model folder or Hub repository (default: the bundled grit-mini)")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--lora", action="store_true", help="train low-rank adapters and the word tables only")
args = parser.parse_args()

splits = {}
for name, split in load_captions(args.data).items():
    undecoded = split.cast_column("image", Image(decode=False))  # the collator reads more kinds of photo
    splits[name], report = check_dataset(undecoded, require_captions=name != "test")
    if report:
        print(f"Left out of {name}:\n{report}")

start = args.model or grit_mini()
model = GritForCaptioning.from_pretrained(start, dtype="float32")
captions = (caption for captions in splits["train"]["captions"] for caption in captions)
processor = adapt_vocabulary(model, AutoProcessor.from_pretrained(start), captions, min_count=2)
collator = CaptionCollator(processor, emotions=model.config.emotions)
model.extractor.requires_grad_(False)
if args.lora:
    from peft import LoraConfig, get_peft_model

    adapted = r"(grid_network|caption_generator)\..*\.[qv]_proj"
    model = get_peft_model(model, LoraConfig(target_modules=adapted, modules_to_save=["embed_tokens", "lm_head"]))

arguments = TrainingArguments(
    args.output_dir,
    num_train_epochs=args.epochs,
    learning_rate=5e-4 if args.lora else 1e-4,
    eval_strategy="epoch",
    prediction_loss_only=True,
    label_names=["labels"],
    ddp_find_unused_parameters=True,  # should you unfreeze the extractor: no caption's loss reaches its box heads
    remove_unused_columns=False,  # the collator reads `image` and `captions`, which the model does not take
)
trainer = Trainer(model, arguments, collator, splits["train"], splits["validation"])
trainer.train()

if trainer.is_world_process_zero():
    (model.merge_and_unload() if args.lora else model).save_pretrained(f"{args.output_dir}/model")
    processor.save_pretrained(f"{args.output_dir}/model")
