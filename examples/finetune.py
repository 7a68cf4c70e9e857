"""Fine-tune a captioner on your own photos. Run it again to resume, or under `accelerate launch` for more devices.

python examples/finetune.py photos/captions.csv runs/mine
"""

import argparse
import json
from pathlib import Path

from transformers import AutoProcessor

from transformers_grit import GritForCaptioning, grit_mini, grit_small, grit_wide
from transformers_grit.training import Recipe, train

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="an annotation file, a folder or a Hub data set")
parser.add_argument("output_dir")
parser.add_argument("--model", help="a model folder or Hub repository (default: the bundled grit-wide)")
parser.add_argument("--epochs", type=int, help="by default, the amount of data decides")
parser.add_argument("--min-count", type=int, help="how often a new word must occur to become a token")
parser.add_argument("--new-language", action="store_true", help="replace the vocabulary instead of extending it")
args = parser.parse_args()

run = Path(args.output_dir, "run.json")  # a run goes on with the model that it began with
began_with = Path(str(json.loads(run.read_bytes())["given_model"])).name if run.is_file() else None
start = args.model or {"grit-mini": grit_mini, "grit-small": grit_small}.get(began_with, grit_wide)()
model = GritForCaptioning.from_pretrained(start)
processor = AutoProcessor.from_pretrained(start)

vocabulary = {"mode": "new" if args.new_language else "extend"}
recipe = Recipe(
    data=args.data,
    output_dir=args.output_dir,
    vocabulary=vocabulary | ({"min_count": args.min_count} if args.min_count else {}),
    auto=True,
    **({"epochs": args.epochs} if args.epochs else {}),
)
print(train(recipe, model, processor))
