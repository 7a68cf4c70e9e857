"""Fine-tune a captioner on your own photos. Run it again to resume, or under `accelerate launch` for more devices.

python examples/finetune.py photos/captions.csv runs/mine
"""

import argparse

from transformers import AutoProcessor

from transformers_grit import GritForCaptioning, grit_small
from transformers_grit.training import Recipe, train

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="an annotation file, a folder or a Hub data set")
parser.add_argument("output_dir")
parser.add_argument("--model", help="a model folder or Hub repository (default: the bundled grit-small)")
parser.add_argument("--epochs", type=int, help="by default, the amount of data decides")
parser.add_argument("--min-count", type=int, default=1, help="how often a new word must occur to become a token")
parser.add_argument("--new-language", action="store_true", help="replace the vocabulary instead of extending it")
args = parser.parse_args()

start = args.model or grit_small()
model = GritForCaptioning.from_pretrained(start)
processor = AutoProcessor.from_pretrained(start)

recipe = Recipe(
    data=args.data,
    output_dir=args.output_dir,
    vocabulary={"mode": "new" if args.new_language else "extend", "min_count": args.min_count},
    auto=True,
    **({"epochs": args.epochs} if args.epochs else {}),
)
print(train(recipe, model, processor))
