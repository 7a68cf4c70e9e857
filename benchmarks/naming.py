"""How often a caption names the thing that a photo shows, and how it is worded.

python benchmarks/naming.py data/things grit-mini grit-small --show 50

The folder has images/, and a names.json that lists for each file the names that count as right.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from transformers import pipeline

from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import ptb_tokenize
from transformers_grit.metrics.wording import repeats_a_word

HEADER = "names the thing | repeats a word | words"


def read_things(folder: Path) -> tuple[list[Path], list[list[str]]]:
    names = json.loads((folder / "names.json").read_bytes())
    return [folder / "images" / file for file in names], list(names.values())


def is_named(caption: str, names: Sequence[str]) -> bool:
    text, *names = (re.sub(r"\W+", " ", each.lower()) for each in (caption, *names))
    return any(re.search(rf"\b{name}(e?s)?\b", text) for name in names)


def cells(captions: Sequence[str], names: Sequence[Sequence[str]]) -> str:
    words = [ptb_tokenize(caption) for caption in captions]
    named, repeating = fmean(map(is_named, captions, names)), fmean(map(repeats_a_word, words))
    return f"{named:.1%} | {repeating:.1%} | {fmean(map(len, words)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("things", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--show", type=int, default=0, help="print so many of the last model's captions")
    args = parser.parse_args()
    paths, names = read_things(args.things)

    print(f"| {len(paths)} photos | {HEADER} |\n|---|---|---|---|")
    for name in args.models:
        model, processor = load_captioner(name)
        results = pipeline("image-to-text", model=model, processor=processor)(paths, batch_size=16)
        captions = [best["generated_text"] for [best] in results]
        print(f"| {name} | {cells(captions, names)} |", flush=True)
    for index in range(args.show):
        print(f"{paths[index].name} ({names[index][0]}): {captions[index]}")


if __name__ == "__main__":
    main()
