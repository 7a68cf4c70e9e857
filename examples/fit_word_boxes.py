"""Teach a captioner with names and a library detector which region each word stands for.

python examples/fit_word_boxes.py runs/grit-small/model data/coco --output runs/with-boxes

The data has boxes and captions of the same training photos. A word for one of its classes must choose a region that
overlaps a true box by half, or none if the photo has no such box. Any other word that captions often use gets none.
"""

import argparse
from pathlib import Path

import torch
from datasets import Image
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou
from tqdm.auto import tqdm

from transformers_grit.data import load_split
from transformers_grit.data.detection import load_detection
from transformers_grit.files import new_folder
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.model_card import CARD, plain_card
from transformers_grit.hub.names import TextTower, photo_of
from transformers_grit.metrics.chair import ObjectWords
from transformers_grit.model.names.named_things import names_in
from transformers_grit.model.names.word_locator import GritWordLocator
from transformers_grit.model.names.words import pixel_corners

RIDGE = 2e-4  # keeps a class's link near its name's embedding, which is all that carries over to other words

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("data")
parser.add_argument("--output", required=True, help="a new or empty folder")
parser.add_argument("--images", type=int, default=384)
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

model, processor = load_captioner(args.model, "cpu", "float32")
model.requires_grad_(False)
names, tokenizer = model.name_network, processor.tokenizer
classes = [name.lower() for _, name in sorted(model.config.region_config.id2label.items())]
boxes = load_detection(args.data)
phrases = ObjectWords(set(boxes.labels)).classes


def class_of(name: str) -> int:
    """By the longest ending that is a class's word: "tennis player" is a person, and "train station" no train."""
    words = tuple(name.split())
    found = [phrases[words[start:]] for start in range(len(words)) if phrases.get(words[start:]) in classes]
    return classes.index(found[0]) if found else len(classes)


texts = tokenizer.convert_ids_to_tokens(names.token_ids.tolist())
meanings = torch.tensor([class_of(text) for text in texts])
is_taught = names.is_familiar | torch.tensor([tuple(text.split()) in phrases for text in texts])
words = names.distinct(torch.arange(len(texts)))

captioned = load_split(args.data, "train").cast_column("image", Image(decode=False))
captions = {Path(row["image"]["path"]).name: row["captions"] for row in captioned}
boxed = {Path(row["image"]["path"]).name: row for row in boxes.train}
photos = [boxed[name] for name in captions if name in boxed][: args.images]
lessons = []  # a photo's words, its detections, and which choices are right for each word
for row in tqdm(photos, desc="Detecting"):
    pixels = processor.image_processor(row["image"]["path"], return_tensors="pt").pixel_values
    found = model.extractor.region_network(pixels)[1]
    found = found._make(part[0] for part in found)
    token_ids = torch.tensor(tokenizer(" ".join(captions[Path(row["image"]["path"]).name])).input_ids)
    used = torch.tensor(sorted(set(names_in(model, tokenizer, token_ids).values())), dtype=torch.long)
    used = used[is_taught[used]]
    true_boxes = box_convert(torch.tensor(row["boxes"]).view(-1, 4), "xywh", "xyxy")
    hits = box_iou(true_boxes, pixel_corners(found.boxes, row["width"], row["height"])) >= 0.5
    labels = [boxes.labels[label] for label in row["labels"]]
    is_meant = meanings[used, None] == torch.tensor([classes.index(n) if n in classes else -1 for n in labels])
    right = torch.cat([is_meant.float() @ hits.float() > 0, ~is_meant.any(1, keepdim=True)], dim=1)
    lessons.append((used[right.any(1)], found, right[right.any(1)]))  # a thing that no region covers teaches nothing

model.config.word_locator = True
locator = model.word_locator = GritWordLocator(model.config, words.shape[1])
locator.class_embeddings.copy_(TextTower(model.config.names_model)([photo_of(name) for name in classes]))
own_names = F.pad(F.normalize(locator.class_embeddings - names.centre, dim=-1), (0, 1, 0, 1))
scale, changes = torch.tensor(20.0, requires_grad=True), torch.zeros_like(locator.links, requires_grad=True)
locator.weights = torch.tensor([1.0, 0, 0, 3], requires_grad=True)
none_bias = torch.zeros_like(own_names)
none_bias[-1, -1] = 0.4
optimizer = torch.optim.Adam([scale, changes, locator.weights], lr=0.03)
torch.manual_seed(0)
for _ in range(args.steps):
    locator.links = scale * (own_names + none_bias) + changes
    loss = F.cross_entropy(F.pad(words[is_taught], (0, 1), value=1) @ locator.links.T, meanings[is_taught])
    batch = [lessons[index] for index in torch.randperm(len(lessons))[:16]]
    choices = torch.cat([locator(words[used], found).log_softmax(1) for used, found, _ in batch])
    loss -= choices.masked_fill(~torch.cat([right for *_, right in batch]), -torch.inf).logsumexp(1).mean()
    optimizer.zero_grad()
    (loss + RIDGE * changes.square().sum()).backward()
    optimizer.step()

locator.links, locator.weights = locator.links.detach(), locator.weights.detach()
with new_folder(args.output) as folder:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    plain_card(model.config, args.model).save(folder / CARD)  # it keeps the licence
