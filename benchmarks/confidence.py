"""Whether captions with a low confidence are the wrong ones, on pictures that did not calibrate it.

python benchmarks/confidence.py data/coco data/things
"""

import argparse
import inspect
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from naming import is_named, read_things
from PIL import Image, ImageDraw
from transformers import pipeline

from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import score_captions

BOUNDS = (0, 0.4, 0.6, 0.8, 1.01)
RIGHT_CIDER = 0.5


def pictures_of_nothing() -> dict[str, Image.Image]:
    page, noise = Image.new("RGB", (1280, 720), "#fafafa"), np.random.default_rng(0).normal(128, 50, (600, 800, 3))
    ImageDraw.Draw(page).multiline_text((40, 20), inspect.getsource(json.loads), "#222", font_size=16)
    plain = {colour: Image.new("RGB", (800, 600), colour) for colour in ("white", "black", "gray", "skyblue")}
    return plain | {"noise": Image.fromarray(noise.clip(0, 255).astype(np.uint8)), "source code": page}


def print_bands(title: str, confidences: Sequence[float], is_right: Sequence[bool]) -> None:
    values, right = np.array(confidences), np.array(is_right)
    bands = [right[np.digitize(values, BOUNDS) == band] for band in range(1, len(BOUNDS))]
    shares = [f"{band.mean():.0%} of {len(band)}" if len(band) else "none" for band in bands]
    print(f"| {title} | {' | '.join(shares)} | {(values[right, None] > values[~right]).mean():.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="captioned photos, whose validation split is used")
    parser.add_argument("things", type=Path, help="as for naming.py")
    parser.add_argument("--model", default="grit-small")
    parser.add_argument("--skip", type=int, default=256, help="the validation photos that calibrated the model")
    args = parser.parse_args()
    model, processor = load_captioner(args.model)
    captioner = pipeline("image-to-text", model=model, processor=processor, output_confidence=True, batch_size=16)

    def run(pictures: list) -> tuple[list[str], list[float]]:
        results = [best for [best] in captioner(pictures)]
        return [best["generated_text"] for best in results], [best["confidence"] for best in results]

    print(f"| right, at a confidence of | {' | '.join(f'{low} up' for low in BOUNDS[:-1])} | AUC |\n|{'---|' * 6}")
    photos = load_split(args.data, "validation")[args.skip :]
    captions, confidences = run(photos["image"])
    ciders = score_captions(captions, photos["captions"]).rows["cider"]
    print_bands(f"CIDEr of {100 * RIGHT_CIDER:.0f} or more", confidences, [cider >= RIGHT_CIDER for cider in ciders])
    paths, names = read_things(args.things)
    captions, confidences = run(paths)
    print_bands("names the thing", confidences, list(map(is_named, captions, names)))
    nothing = pictures_of_nothing()
    for name, caption, confidence in zip(nothing, *run(list(nothing.values())), strict=True):
        print(f"{name}: {confidence:.2f}, {caption}")


if __name__ == "__main__":
    main()
