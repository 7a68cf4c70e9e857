"""grit-small's self-critical stage: three runs from one model, whose mean scores better than any of them.

python examples/average_runs.py runs/grit-small/model --output runs/grit-small-mean  # and any option of `grit train`

The runs are kept beside the output, and the same command resumes them.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from transformers_grit.cli.train import parse_overrides
from transformers_grit.training import load_recipe, train

RECIPE = Path(__file__).with_name("recipes") / "grit-small-self-critical.yaml"
RUNS = [
    {},
    {"reward_by_source": True, "learning_rate": 9e-5, "max_steps": 1400},
    {"reward_by_source": True, "learning_rate": 9e-5, "max_steps": 1050, "keep_cross_entropy": 0.025, "seed": 1},
]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
parser.add_argument("model")
parser.add_argument("--output", type=Path, required=True, help="a new or empty folder")
args, rest = parser.parse_known_args()

models = []
for number, changes in enumerate(RUNS, start=1):
    places = {"model": args.model, "output_dir": f"{args.output}-run-{number}"}
    models.append(train(load_recipe(RECIPE, changes | places | parse_overrides(rest))))
subprocess.run([sys.executable, Path(__file__).with_name("average.py"), *models, "--output", args.output], check=True)
