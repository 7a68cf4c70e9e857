"""Average captioners that come from one model, which often scores better than any of them.

python examples/average.py runs/grit-mini/1-cross_entropy/model runs/grit-mini/model --output runs/averaged
"""

import argparse

from transformers_grit.files import new_folder
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.model_card import CARD, plain_card

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("models", nargs="+")
parser.add_argument("--output", required=True, help="a new or empty folder")
args = parser.parse_args()

models, processors = zip(*(load_captioner(name, "cpu", "float32") for name in args.models), strict=True)
states = [model.state_dict() for model in models]
# A model from before `backbone_class_token` equals one with zeros there.
names = set().union(*states)
if lacking := {name for state in states for name in names - state.keys()} - {"grid_network.token_proj.weight"}:
    parser.error(f"Not every model has {min(lacking)}.")
mean = next(model for model, state in zip(models, states, strict=True) if state.keys() == names)
mean.load_state_dict({name: sum(state.get(name, 0) for state in states) / len(states) for name in names})
with new_folder(args.output) as folder:
    mean.save_pretrained(folder)
    processors[0].save_pretrained(folder)
    plain_card(mean.config, args.models[0]).save(folder / CARD)  # it keeps the licence
