"""Our captioner beside SmolVLM, on the same photos in one run: quality, and photos a second.

python benchmarks/smolvlm.py data/coco data/things --images 50
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from naming import HEADER, cells, read_things
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline

from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import CiderD, ptb_tokenize

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe this image in one short sentence."
Captioner = Callable[[list[Image.Image]], list[str]]


def ours(name: str) -> Captioner:
    model, processor = load_captioner(name, "cpu")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="captioned photos, whose validation split is used")
    parser.add_argument("things", type=Path, help="as for naming.py")
    parser.add_argument("--model", default="grit-small")
    parser.add_argument("--images", type=int, default=50, help="of each")
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()
    dataset, count = load_split(args.data, "validation"), args.images
    paths, names = read_things(args.things)
    photos = [photo.convert("RGB") for photo in [*dataset[:count]["image"], *map(Image.open, paths[:count])]]
    references = [[ptb_tokenize(caption) for caption in own] for own in dataset["captions"]]
    scorer = CiderD.from_references(references)  # so few photos would give poor document frequencies

    captioners = {args.model: ours(args.model), "SmolVLM": smolvlm()}
    captions: dict[str, list[str]] = {name: [] for name in captioners}
    seconds = dict.fromkeys(captioners, 0.0)
    for caption in captioners.values():
        caption(photos[:1])
    for start in range(0, len(photos), args.batch_size):  # in turns, so that a busy moment slows both
        for name, caption in captioners.items():
            began = time.perf_counter()
            captions[name] += caption(photos[start : start + args.batch_size])
            seconds[name] += time.perf_counter() - began

    print(f"| {count} + {count} photos | CIDEr | {HEADER} | speed |\n|{'---|' * 6}")
    for name, own in captions.items():
        ciders = scorer.score(list(map(ptb_tokenize, own[:count])), list(map(scorer.prepare, references[:count])))
        row = [f"{100 * sum(ciders) / count:.1f}", cells(own[count:], names[:count])]
        print(f"| {name} | {' | '.join(row)} | {seconds['SmolVLM'] / seconds[name]:.1f} |")
    for pair in list(zip(*captions.values(), strict=True))[:: max(count // 5, 1)]:
        print(*pair, sep=" / ")


if __name__ == "__main__":
    main()
