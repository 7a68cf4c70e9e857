"""Make a captioner end its captions later. A beam search that sums log-probabilities likes them too short.

python examples/lengthen.py runs/grit-mini-mean data/flickr8k data/coco --output runs/grit-mini-final

The logit of <eos> falls by --by for each token that a caption is short of --to. Only that token's row of the output
layer changes, by least squares on training captions, so the search and its scores work as for any other model.
"""

import argparse

import torch

from transformers_grit.data import CaptionCollator, load_split
from transformers_grit.files import new_folder
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.model_card import CARD, plain_card

# A place counts as much as a caption is likely to end there, plus this.
LEAST_WEIGHT = 0.02
RIDGE = 0.01

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("data", nargs="+")
parser.add_argument("--output", required=True, help="a new or empty folder")
parser.add_argument("--to", type=int, default=13)
parser.add_argument("--by", type=float, default=0.4)
parser.add_argument("--images", type=int, default=250, help="from each data set")
args = parser.parse_args()

model, processor = load_captioner(args.model, "cpu", "float32")
model.requires_grad_(False)
collate, eos = CaptionCollator(processor), model.config.eos_token_id
places = []
for source in args.data:
    photos = load_split(source, "train").shuffle(seed=0)
    for row in photos.take(min(args.images, len(photos))):
        batch = collate([row])
        output = model(**batch, output_hidden_states=True)
        real = batch["labels"][:, 1:] >= 0
        shifts = -args.by * (args.to - torch.arange(real.shape[1])).clamp(min=0)
        weights = output.logits[:, :-1].softmax(-1)[..., eos] + LEAST_WEIGHT
        places.append((output.hidden_states[-1][:, :-1][real], shifts.expand_as(real)[real], weights[real]))

states, shifts, weights = (torch.cat(part).double() for part in zip(*places, strict=True))
weighted, ridge = states.T * weights, RIDGE * torch.eye(states.shape[1])
model.lm_head.weight[eos] += torch.linalg.solve(weighted @ states + ridge, weighted @ shifts)
with new_folder(args.output) as folder:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    plain_card(model.config, args.model).save(folder / CARD)  # it keeps the licence
