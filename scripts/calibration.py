"""Give a captioner with names a confidence, fitted on validation photos.

python examples/calibrate.py runs/with-boxes data/coco data/flickr8k --output runs/grit-small-final

A caption counts as right if its CIDEr against the people's captions is at least --cider. Made-up pictures of nothing
(plain, shaded, noise and text) teach it what is no photo.
"""

import argparse
import random
from collections.abc import Iterator, Sequence

import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from transformers_grit.data import load_split
from transformers_grit.files import new_folder
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.model_card import CARD, plain_card
from transformers_grit.hub.names import TextTower
from transformers_grit.metrics import score_captions
from transformers_grit.model.names.confidence import NOT_PHOTOS, GritConfidenceHead
from transformers_grit.model.names.named_things import confidence_signs

BATCH_SIZE = 16

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("data", nargs="+")
parser.add_argument("--output", required=True, help="a new or empty folder")
parser.add_argument("--images", type=int, default=256, help="from each data set")
parser.add_argument("--cider", type=float, default=0.5)
args = parser.parse_args()

model, processor = load_captioner(args.model, "cpu", "float32")
model.requires_grad_(False)
model.config.confidence_head = True
head = model.confidence_head = GritConfidenceHead(len(model.name_network.centre))
head.not_photos.copy_(TextTower(model.config.names_model)(NOT_PHOTOS))


def pictures_of_nothing(lines: Sequence[str], count: int) -> Iterator[Image.Image]:
    chance = random.Random(0)
    for _ in range(count):
        light, dark = (tuple(chance.randrange(low, low + 128) for _ in range(3)) for low in (128, 0))
        yield Image.new("RGB", (64, 64), chance.choice([light, dark]))
        yield ImageOps.colorize(Image.linear_gradient("L").rotate(chance.choice([0, 90, 180])), light, dark)
        mode, side = chance.choice(["L", "RGB"]), chance.randrange(32, 400)
        yield Image.frombytes(mode, (side, side), chance.randbytes(side * side * len(mode)))
        paper, ink = chance.choice([("white", "black"), (dark, "white"), (light, dark)])
        page = Image.new("RGB", (640, 480), paper)
        text = "\n".join(chance.choices(lines, k=chance.randrange(4, 30)))
        ImageDraw.Draw(page).multiline_text((12, 12), text, ink, font_size=chance.randrange(12, 30))
        yield page


def read(pictures: Sequence[Image.Image]) -> tuple[list[str], Tensor, Tensor]:
    """The pictures' captions, and the signs that each regression reads."""
    captions, signs = [], []
    for start in tqdm(range(0, len(pictures), BATCH_SIZE), desc="Captioning"):
        inputs = processor.image_processor(list(pictures[start : start + BATCH_SIZE]), return_tensors="pt")
        features = model.get_visual_features(**inputs)
        sequences = model.generate(visual_features=features)
        captions += processor.tokenizer.batch_decode(sequences, skip_special_tokens=True)
        signs.append(confidence_signs(model, processor.tokenizer, features, sequences))
    return captions, *(torch.cat(part) for part in zip(*signs, strict=True))


def logistic_regression(signs: Tensor, is_true: Tensor, ridge: float) -> Tensor:
    """Its weights, and last its bias."""
    mean, spread = signs.mean(0), signs.std(0)
    inputs, weights = F.pad((signs - mean) / spread, (0, 1), value=1), torch.zeros(signs.shape[1] + 1)
    for _ in range(25):  # Newton's method
        chances = (inputs @ weights).sigmoid()
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + ridge * torch.eye(len(weights))
        weights -= torch.linalg.solve(curvature, inputs.T @ (chances - is_true.float()) + ridge * weights)
    slopes = weights[:-1] / spread
    return torch.cat([slopes, weights[-1:] - slopes @ mean])


of_photos, of_captions, is_right = [], [], []
for source in args.data:
    photos = load_split(source, "validation")[: args.images]
    captions, of_photo, of_caption = read(photos["image"])
    of_photos.append(of_photo)
    of_captions.append(of_caption)
    is_right += [cider >= args.cider for cider in score_captions(captions, photos["captions"]).rows["cider"]]
_, of_nothing, _ = read(list(pictures_of_nothing([own[0] for own in photos["captions"]], args.images // 20 + 1)))

is_photo = torch.arange(len(is_right) + len(of_nothing)) < len(is_right)
head.photo_weights.copy_(logistic_regression(torch.cat([*of_photos, of_nothing]), is_photo, ridge=0.1))
head.caption_weights.copy_(logistic_regression(torch.cat(of_captions), torch.tensor(is_right), ridge=1))
with new_folder(args.output) as folder:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    plain_card(model.config, args.model).save(folder / CARD)  # it keeps the licence
