"""Average captioners that one run went through, which often scores better than any of them.

python examples/average.py runs/grit-mini/1-cross_entropy/model runs/grit-mini/model --output runs/averaged
"""

import argparse

from transformers_grit.hub.folders import new_folder
from transformers_grit.hub.loading import load_captioner

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("models", nargs="+")
parser.add_argument("--output", required=True, help="a new or empty folder")
args = parser.parse_args()

models, processors = zip(*(load_captioner(name, "cpu", "float32") for name in args.models), strict=True)
states = [model.state_dict() for model in models]
models[0].load_state_dict({name: sum(state[name] for state in states) / len(states) for name in states[0]})
with new_folder(args.output) as folder:
    models[0].save_pretrained(folder)
    processors[0].save_pretrained(folder)
