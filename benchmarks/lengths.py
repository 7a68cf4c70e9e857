"""What each `--length` writes, beside a length that is forced with `--min-new-tokens`.

python benchmarks/lengths.py data/flickr8k data/coco --model grit-mini --photos 100
"""

import argparse
import re
from collections.abc import Iterator
from statistics import mean
from typing import Any

import torch

from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import score_captions
from transformers_grit.model.caption_options import CaptionOptions
from transformers_grit.model.search.nouns import FUNCTION_WORDS
from transformers_grit.model.search.sentences import OPENING_WORDS
from transformers_grit.model.search.steering import Steering

SETTINGS: dict[str, tuple[CaptionOptions, dict[str, Any]]] = {
    "`--length short`": (CaptionOptions(length="short"), {}),
    "none": (CaptionOptions(), {}),
    "`--length long`": (CaptionOptions(length="long"), {}),
    "`--min-new-tokens 18`": (CaptionOptions(), {"min_new_tokens": 18}),
}
COLUMNS = ("words", "CIDEr", "repeat a word", "end in mid-phrase", "confirmed words", "unconfirmed words")
BATCH_SIZE = 16


def claims(text: str) -> list[str]:
    """The rough stems of the words that say something."""
    words = re.findall("[a-z]{2,}", text.lower())
    return [re.sub("(ing|es|s)$", "", word)[:5] for word in words if word not in FUNCTION_WORDS]


@torch.no_grad()
def captions(model: Any, processor: Any, pictures: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """Each setting's captions of a batch, which is encoded once."""
    features = model.get_visual_features(**processor.image_processor(pictures, return_tensors="pt"))
    steering = Steering(model, processor.tokenizer)
    for name, (shaping, options) in SETTINGS.items():
        nothing = [()] * len(pictures)
        sequences = steering.generate(features, nothing, nothing, shaping, options).sequences
        yield name, processor.tokenizer.batch_decode(sequences, skip_special_tokens=True)


def cells(texts: list[str], references: list[list[str]]) -> list[str]:
    said, known = [claims(text) for text in texts], [set(claims(" ".join(own))) for own in references]
    return [
        f"{mean(len(text.split()) for text in texts):.1f}",
        f"{100 * score_captions(texts, references).overall['cider']:.1f}",
        f"{mean(len(set(words)) < len(words) for words in said):.0%}",
        f"{mean(text.rpartition(' ')[2] in OPENING_WORDS for text in texts):.0%}",
        f"{mean(len(set(words) & own) for words, own in zip(said, known, strict=True)):.2f}",
        f"{mean(len(set(words) - own) for words, own in zip(said, known, strict=True)):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", help="the bundled default, if not given")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--photos", type=int, default=250, help="the last so many of each data set")
    args = parser.parse_args()
    model, processor = load_captioner(args.model)

    written: dict[str, list[str]] = {name: [] for name in SETTINGS}
    references: list[list[str]] = []
    for source in args.data:
        rows = load_split(source, args.split)
        for batch in rows.select(range(len(rows))[-args.photos :]).iter(BATCH_SIZE):
            references += batch["captions"]
            for name, texts in captions(model, processor, batch["image"]):
                written[name] += texts
    print(f"| {len(references)} photos | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name, texts in written.items():
        print(f"| {name} | {' | '.join(cells(texts, references))} |")


if __name__ == "__main__":
    main()
