"""Our captioner beside SmolVLM, on the same pictures in one run: their speed, and sheets on which to judge them blind.

python benchmarks/smolvlm.py data --sheets sheets/

The folder is that of truth.py. Each picture's two captions are in a random order, which sheets/key.json gives away.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline
from truth import draw_sheets, read_wide, sample

from transformers_grit.hub.loading import load_captioner

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe this image in one short sentence."
Captioner = Callable[[list[Image.Image]], list[str]]


def ours(name: str) -> Captioner:
    model, processor = load_captioner(name, "cpu", "float32")
    captioner = pipeline("image-to-text", model=model, processor=processor, device="cpu")
    return lambda photos: [best["generated_text"] for [best] in captioner(photos, batch_size=len(photos))]


def smolvlm() -> Captioner:
    """At its fastest: greedy, and with the photo as one tile instead of up to seventeen."""
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False, size={"longest_edge": 512})
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
    text = processor.apply_chat_template([message], add_generation_prompt=True)

    def caption(photos: list[Image.Image]) -> list[str]:
        inputs = processor(text=[text] * len(photos), images=[[photo] for photo in photos], return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=30, do_sample=False)[:, inputs.input_ids.shape[1] :]
        return [text.strip() for text in processor.batch_decode(written, skip_special_tokens=True)]

    return caption


def disguised(caption: str) -> str:
    """Its first sentence, without the capitals and the stock opening that would give its model away."""
    text = caption.lower().partition(". ")[0].removesuffix(".")
    return text.removeprefix("in this image ").removeprefix("we can see ").removeprefix("i can see ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sheets", type=Path, required=True, help="a folder to write")
    parser.add_argument("--model", default="grit-wide")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=10)
    args = parser.parse_args()
    wide = read_wide(args.data)
    pictures = [wide[index] for index in sample(args.images, len(wide))]
    photos = [Image.open(picture.path).convert("RGB") for picture in pictures]

    captioners = {args.model: ours(args.model), "SmolVLM": smolvlm()}
    captions: dict[str, list[str]] = {name: [] for name in captioners}
    seconds = dict.fromkeys(captioners, 0.0)
    for caption in captioners.values():
        caption(photos[:1])
    for start in range(0, len(photos), args.batch_size):  # in turns, so that a busy moment slows both
        for name, caption in captioners.items():
            began = time.perf_counter()
            captions[name] += map(disguised, caption(photos[start : start + args.batch_size]))
            seconds[name] += time.perf_counter() - began

    chance = random.Random(0)
    orders = [chance.sample(list(captioners), 2) for _ in pictures]
    draw_sheets(args.sheets, pictures, [[captions[name][row] for name in order] for row, order in enumerate(orders)])
    (args.sheets / "key.json").write_text(json.dumps(orders))
    print(f"| {len(photos)} pictures | words | speed |\n|---|---|---|")
    for name, own in captions.items():
        print(
            f"| {name} | {fmean(len(text.split()) for text in own):.1f} | {seconds['SmolVLM'] / seconds[name]:.1f} |"
        )


if __name__ == "__main__":
    main()
