"""How often an object word's box lies on a true box of its class, and how often the object is not there at all.

python benchmarks/word_boxes.py data/coco/annotations/instances_val.json data/coco/images --model grit-wide
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torchvision.ops import box_convert, box_iou
from transformers import pipeline

from transformers_grit.hub.loading import load_captioner

PEOPLE = "man men woman women people boy girl child children kid lady guy player baby skier surfer snowboarder"
OTHER_NAMES = {
    **dict.fromkeys(PEOPLE.split(), "person"),
    **{"bike": "bicycle", "plane": "airplane", "jet": "airplane", "puppy": "dog", "kitten": "cat", "sofa": "couch"},
    **{"table": "dining table", "phone": "cell phone", "television": "tv", "ball": "sports ball"},
    **{"racket": "tennis racket", "racquet": "tennis racket", "bat": "baseball bat", "hydrant": "fire hydrant"},
}
OVERLAP = 0.5


class ObjectWord(NamedTuple):
    is_person: bool
    is_copied: bool
    is_present: bool
    has_box: bool
    is_right: bool
    chance: float  # how often the box of any of the caption's words would be right


def object_words(words: list[dict[str, Any]], names: dict[str, str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class of each word that names one, alone or as the second of two."""
    for before, word in zip([{"word": ""}, *words], words, strict=False):
        forms = (f"{before['word']} {word['word']}", word["word"])
        known = [names[form] for whole in forms for form in (whole, whole.removesuffix("s")) if form in names]
        if known:
            yield known[0], word


def overlaps(box: dict[str, int] | None, true_boxes: list[list[float]]) -> bool:
    if box is None or not true_boxes:
        return False
    corners = box_convert(torch.tensor(true_boxes).float(), "xywh", "xyxy")
    return bool(box_iou(torch.tensor([list(box.values())]).float(), corners).max() >= OVERLAP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("instances", type=Path, help="a COCO instances file")
    parser.add_argument("images", type=Path)
    parser.add_argument("--model", default="grit-wide")
    parser.add_argument("--limit", type=int, help="the number of photos")
    args = parser.parse_args()
    coco = json.loads(args.instances.read_bytes())
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    names = {name: name for name in classes.values()} | OTHER_NAMES
    truth: dict[int, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for box in coco["annotations"]:
        truth[box["image_id"]][classes[box["category_id"]]].append(box["bbox"])

    model, processor = load_captioner(args.model)
    images, copyable = coco["images"][: args.limit], model.config.names_per_image if model.config.num_names else 0
    captioner = pipeline("image-to-text", model=model, processor=processor, output_words=True, output_tags=copyable)
    captions = captioner([str(args.images / image["file_name"]) for image in images], batch_size=16)
    records = []
    for image, [caption] in zip(images, captions, strict=True):
        boxes = [word["box"] for word in caption["words"] if word["box"]] or [None]
        offered = {tag["label"].split()[-1] for tag in caption.get("tags", ())}
        for name, word in object_words(caption["words"], names):
            true_boxes = truth[image["id"]][name]
            facts = name == "person", word["word"] in offered, bool(true_boxes), bool(word["box"])
            chance = fmean(overlaps(box, true_boxes) for box in boxes)
            records.append(ObjectWord(*facts, overlaps(word["box"], true_boxes), chance))

    print(f"| {len(images)} photos | absent | right box | any word's box | no box | absent, and no box |")
    print(f"|{'---|' * 6}")
    groups = {
        "people": [word for word in records if word.is_person],
        "other objects": [word for word in records if not word.is_person],
        "copied names": [word for word in records if word.is_copied],
    }
    for title, words in groups.items():
        present, absent = ([word for word in words if word.is_present == wanted] for wanted in (True, False))
        if present:
            shares = [len(absent) / len(words), fmean(word.is_right for word in present)]
            shares += [fmean(word.chance for word in present), fmean(not word.has_box for word in present)]
            unboxed = f"{sum(not word.has_box for word in absent)} of {len(absent)}"
            print(f"| {title} ({len(words)}) | {' | '.join(f'{share:.1%}' for share in shares)} | {unboxed} |")


if __name__ == "__main__":
    main()
