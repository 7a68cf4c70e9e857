"""Fine-tune a captioner with transformers' own Seq2SeqTrainer, whole or with LoRA.

python examples/finetune_trainer.py photos/captions.csv runs/mine --lora
"""

import argparse

import torch
from datasets import Image
from transformers import AutoProcessor, Seq2SeqTrainer, Seq2SeqTrainingArguments

from transformers_grit import GritForCaptioning, grit_wide
from transformers_grit.data import CaptionCollator, check_dataset, load_captions
from transformers_grit.training import CaptionMetrics, adapt_vocabulary

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="an annotation file, a folder or a Hub data set")
parser.add_argument("output_dir")
parser.add_argument("--model", help="a model folder or Hub repository (default: the bundled grit-wide)")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--lora", action="store_true", help="train low-rank adapters and the word tables only")
args = parser.parse_args()

splits = {}
for name, split in load_captions(args.data).items():
    undecoded = split.cast_column("image", Image(decode=False))  # the collator reads more kinds of photo
    splits[name], report = check_dataset(undecoded, require_captions=name != "test")
    if report:
        print(f"Left out of {name}:\n{report}")

start = args.model or grit_wide()
model = GritForCaptioning.from_pretrained(start, dtype="float32")
captions = (caption for captions in splits["train"]["captions"] for caption in captions)
processor = adapt_vocabulary(model, AutoProcessor.from_pretrained(start), captions, min_count=2, as_written=True)
collator = CaptionCollator(processor, emotions=model.config.emotions)
model.extractor.requires_grad_(False)
if args.lora:
    from peft import LoraConfig, get_peft_model

    adapted = r"(grid_network|caption_generator)\..*\.[qv]_proj"
    model = get_peft_model(model, LoraConfig(target_modules=adapted, modules_to_save=["embed_tokens", "lm_head"]))

arguments = Seq2SeqTrainingArguments(
    args.output_dir,
    num_train_epochs=args.epochs,
    learning_rate=5e-4 if args.lora else 1e-4,
    eval_strategy="epoch",
    predict_with_generate=True,
    use_cpu=not torch.accelerator.is_available(),  # without it, CPU processes would each train alone
    label_names=["labels"],
    ddp_find_unused_parameters=True,  # should you unfreeze the extractor: no caption's loss reaches its box heads
    remove_unused_columns=False,  # the collator reads `image` and `captions`, which the model does not take
)
metrics = CaptionMetrics(processor, splits["validation"]["captions"])
# Trainer gathers the labels of all processes, which takes equally many rows. The scores use every reference.
texts = [name for name in ("captions", "emotions") if name in splits["validation"].column_names]
validation = splits["validation"].map(lambda row: {name: row[name][:1] for name in texts})
trainer = Seq2SeqTrainer(model, arguments, collator, splits["train"], validation, compute_metrics=metrics)
trainer.train()
trainer.save_state()  # with the last epoch's scores

if trainer.is_world_process_zero():
    (model.merge_and_unload() if args.lora else model).save_pretrained(f"{args.output_dir}/model")
    processor.save_pretrained(f"{args.output_dir}/model")
