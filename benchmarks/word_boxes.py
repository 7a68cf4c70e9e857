"""How often an object word's box lies on a true box of its class, beside boxes that ignore the word.

python benchmarks/word_boxes.py data/coco/annotations/instances_val.json data/coco/images runs/detector-mini/model
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_convert, box_iou
from transformers import pipeline

from transformers_grit.hub.loading import load_captioner, load_detector
from transformers_grit.model.words import most_attended, pixel_corners

PEOPLE = "man men woman women people boy girl child children kid lady guy player baby skier surfer snowboarder"
OTHER_NAMES = {
    **dict.fromkeys(PEOPLE.split(), "person"),
    **{"bike": "bicycle", "plane": "airplane", "jet": "airplane", "puppy": "dog", "kitten": "cat", "sofa": "couch"},
    **{"table": "dining table", "phone": "cell phone", "television": "tv", "ball": "sports ball"},
    **{"racket": "tennis racket", "racquet": "tennis racket", "bat": "baseball bat", "hydrant": "fire hydrant"},
}
OVERLAPS = (0.5, 0.1)
RESAMPLES = 2000


def object_words(words: list[dict[str, Any]], names: dict[str, str]) -> Iterator[tuple[str, list[int]]]:
    """The class and box of each word that names a class, alone or as the second of two."""
    for before, word in zip([{"word": ""}, *words], words, strict=False):
        forms = (f"{before['word']} {word['word']}", word["word"])
        known = [names[form] for whole in forms for form in (whole, whole.removesuffix("s")) if form in names]
        if known:
            yield known[0], list(word["box"].values())


@torch.no_grad()
def baseline_boxes(detector: Any, pixel_values: torch.Tensor, width: int, height: int) -> list[list[float]]:
    """The detector's most confident box, and the box that a word would get from equal attention to every region."""
    states = detector.extractor.region_states(pixel_values.to(detector.device))
    logits, boxes, _ = detector.predict(states, all_heads=False)
    confident = pixel_corners(boxes[0, 0, logits[0, 0].amax(-1).argmax()], width, height)
    regions = pixel_corners(states.boxes[-1][0], width, height)
    return [confident.tolist(), regions[most_attended(regions, regions.new_ones(len(regions)))].tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("instances", type=Path, help="a COCO instances file")
    parser.add_argument("images", type=Path)
    parser.add_argument("detector", help="the one whose region network the captioner has")
    parser.add_argument("--model", default="grit-mini")
    args = parser.parse_args()
    coco = json.loads(args.instances.read_bytes())
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    names = {name: name for name in classes.values()} | OTHER_NAMES
    truth: dict[int, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for box in coco["annotations"]:
        truth[box["image_id"]][classes[box["category_id"]]].append(box["bbox"])

    model, processor = load_captioner(args.model)
    paths = [str(args.images / image["file_name"]) for image in coco["images"]]
    captions = pipeline("image-to-text", model=model, processor=processor)(paths, batch_size=16, output_words=True)
    detector, image_processor = load_detector(args.detector)

    records, absent = [], 0  # a word's photo, whether it names a person, and each box's best overlap
    for photo, (image, path, [caption]) in enumerate(zip(coco["images"], paths, captions, strict=True)):
        pixels = image_processor(path, return_tensors="pt").pixel_values
        baselines = baseline_boxes(detector, pixels, image["width"], image["height"])
        for name, box in object_words(caption["words"], names):
            if not (true_boxes := truth[image["id"]][name]):
                absent += 1
                continue
            boxes = torch.tensor([box, *baselines])
            overlaps = box_iou(boxes.float(), box_convert(torch.tensor(true_boxes).float(), "xywh", "xyxy")).amax(1)
            records.append([photo, name == "person", *overlaps.tolist()])
    print(
        f"{len(paths)} photos; {len(records)} object words, and {absent} more whose class has no box in the photo.\n"
    )

    table, random = np.array(records), np.random.default_rng(0)
    draws = random.multinomial(len(paths), np.full(len(paths), 1 / len(paths)), RESAMPLES)
    print("| words | IoU | the word's box | most confident box | even attention | first less second, 95% interval |")
    print("|---|---|---|---|---|---|")
    for title, rows in {"all": table, "people": table[table[:, 1] == 1], "other": table[table[:, 1] == 0]}.items():
        for overlap in OVERLAPS:
            hits, weights = (rows[:, 2:] >= overlap).astype(float), draws[:, rows[:, 0].astype(int)]
            low, high = 100 * np.percentile(weights @ (hits[:, 0] - hits[:, 1]) / weights.sum(1), [2.5, 97.5])
            shares = " | ".join(f"{share:.1%}" for share in hits.mean(0))
            print(f"| {title} ({len(rows)}) | {overlap} | {shares} | {low:+.1f} to {high:+.1f} |")


if __name__ == "__main__":
    main()
