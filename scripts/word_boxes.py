"""Teaches a captioner with names and a library detector which region each word stands for.

A word for one of the data's classes must choose a region that overlaps a true box by half, or none if the photo has no
such box. Any other word that captions often use gets none.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou
from tqdm.auto import tqdm

from transformers_grit.data import load_split
from transformers_grit.data.detection import load_detection
from transformers_grit.hub.names import TextTower, photo_of
from transformers_grit.metrics.chair import ObjectWords
from transformers_grit.model.names.named_things import name_indices, names_in
from transformers_grit.model.names.word_locator import GritWordLocator
from transformers_grit.model.names.words import pixel_corners
from transformers_grit.model.network.region_detector import GritDetections

RIDGE = 2e-4  # keeps a class's link near its name's embedding, which is all that carries over to other words


class Meanings(NamedTuple):
    classes: list[str]  # the detector's
    of_names: Tensor  # each name's class, or the number of classes for none
    is_taught: Tensor


class Lesson(NamedTuple):
    names: Tensor  # those in one photo's captions
    detections: GritDetections
    is_right: Tensor  # (names, regions + 1)


def _meanings(model: Any, tokenizer: Any, labels: list[str]) -> Meanings:
    classes = [name.lower() for _, name in sorted(model.config.region_config.id2label.items())]
    phrases, network = ObjectWords(set(labels)).classes, model.name_network

    def class_of(words: tuple[str, ...]) -> int:
        """By the longest ending that is a class's word: "tennis player" is a person, and "train station" no train."""
        found = [phrases[words[start:]] for start in range(len(words)) if phrases.get(words[start:]) in classes]
        return classes.index(found[0]) if found else len(classes)

    names = [tuple(text.split()) for text in tokenizer.convert_ids_to_tokens(network.token_ids.tolist())]
    is_taught = network.is_familiar | torch.tensor([name in phrases for name in names])
    return Meanings(classes, torch.tensor(list(map(class_of, names))), is_taught)


def _lessons(model: Any, processor: Any, data: str, boxes: Any, meanings: Meanings, images: int) -> Iterator[Lesson]:
    captioned = load_split(data, "train").cast_column("image", Image(decode=False))
    captions = {Path(row["image"]["path"]).name: row["captions"] for row in captioned}
    boxed = {Path(row["image"]["path"]).name: row for row in boxes.train}
    classes = torch.tensor([meanings.classes.index(n) if n in meanings.classes else -1 for n in boxes.labels])
    index_of = name_indices(model, processor.tokenizer)
    for name in tqdm([name for name in captions if name in boxed][:images], desc="Detecting"):
        row = boxed[name]
        pixels = processor.image_processor(row["image"]["path"], return_tensors="pt").pixel_values
        found = model.extractor.region_network(pixels)[1]
        found = found._make(part[0] for part in found)
        token_ids = torch.tensor(processor.tokenizer(" ".join(captions[name])).input_ids)
        used = torch.tensor(sorted(set(names_in(index_of, processor.tokenizer, token_ids).values())), dtype=torch.long)
        used = used[meanings.is_taught[used]]
        true_boxes = box_convert(torch.tensor(row["boxes"]).view(-1, 4), "xywh", "xyxy")
        hits = box_iou(true_boxes, pixel_corners(found.boxes, row["width"], row["height"])) >= 0.5
        is_meant = meanings.of_names[used, None] == classes[row["labels"]]
        right = torch.cat([is_meant.float() @ hits.float() > 0, ~is_meant.any(1, keepdim=True)], dim=1)
        yield Lesson(used[right.any(1)], found, right[right.any(1)])  # a thing that no region covers teaches nothing


def fit_word_boxes(model: Any, processor: Any, data: str, images: int = 384, steps: int = 300) -> Any:
    """`data` has boxes and captions of the same training photos."""
    network, boxes = model.name_network, load_detection(data)
    meanings = _meanings(model, processor.tokenizer, boxes.labels)
    lessons = list(_lessons(model, processor, data, boxes, meanings, images))
    words = network.distinct(torch.arange(model.config.num_names))
    taught_words, taught_classes = (
        F.pad(words[meanings.is_taught], (0, 1), value=1),
        meanings.of_names[meanings.is_taught],
    )

    model.config.word_locator = True
    locator = model.word_locator = GritWordLocator(model.config, words.shape[1])
    locator.class_embeddings.copy_(TextTower(model.config.names_model)(list(map(photo_of, meanings.classes))))
    first_links = F.pad(F.normalize(locator.class_embeddings - network.centre, dim=-1), (0, 1, 0, 1))
    first_links[-1, -1] = 0.4  # the bias of "none"
    scale, changes = torch.tensor(20.0, requires_grad=True), torch.zeros_like(locator.links, requires_grad=True)
    locator.weights = torch.tensor([1.0, 0, 0, 3], requires_grad=True)
    optimizer = torch.optim.Adam([scale, changes, locator.weights], lr=0.03)
    torch.manual_seed(0)
    for _ in range(steps):
        locator.links = scale * first_links + changes
        loss = F.cross_entropy(taught_words @ locator.links.T, taught_classes)
        batch = [lessons[index] for index in torch.randperm(len(lessons))[:16]]
        choices = torch.cat([locator(words[names], found).log_softmax(1) for names, found, _ in batch])
        loss -= choices.masked_fill(~torch.cat([own.is_right for own in batch]), -torch.inf).logsumexp(1).mean()
        optimizer.zero_grad()
        (loss + RIDGE * changes.square().sum()).backward()
        optimizer.step()
    locator.links, locator.weights = locator.links.detach(), locator.weights.detach()
    return processor
