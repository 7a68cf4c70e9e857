"""How true a model's captions are: of pictures of many kinds, of things, and of COCO's and Flickr8k's photos.

python benchmarks/truth.py data grit-small grit-wide --sheets sheets/

The folder has wide/validation.jsonl, things/, coco/ and flickr8k/. A row of the first has four captions, and `person`:
whether any is visible. things/names.json lists the names that count as right for each of its photos.
"""

import argparse
import json
import random
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from datasets import Image as ImageColumn
from PIL import Image, ImageDraw, ImageStat
from transformers import pipeline

from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import score_captions

PERSON = re.compile(
    r"\b(m[ae]n|wom[ae]n|person|people|boys?|girls?|child|children|kids?|lady|ladies|guys?|baby(?! \w)|toddler|someone"
    r"|crowd|couple(?! of)|(?<!record )(?<!cassette )players?|(skier|surfer|rider|worker|soldier|diver|dancer)s?)\b"
)
KINDS = "painting|drawing|illustration|cartoon|sketch|engraving|screenshot|chart|graph|plot|map|diagram|logo|icon|scan"
KIND = re.compile(rf"^(?:(?!with |of )\S+ ){{0,4}}({KINDS}|scanned|painted portrait|render\w*|receipt|web ?page)\b")
BLACK_AND_WHITE = re.compile(r"\b(black and white|sepia) (photo|image|picture|portrait)")
LEAST_SATURATION = 12  # of 255
SHEET = (5, 4)


class Picture(NamedTuple):
    path: Path
    references: list[str]
    has_person: bool = True


def read_wide(data: Path) -> list[Picture]:
    rows = map(json.loads, (data / "wide/validation.jsonl").read_text(encoding="utf-8").splitlines())
    return [Picture((data / "wide" / row["image"]).resolve(), row["captions"], row["person"]) for row in rows]


def read_split(source: Path | str, split: str) -> list[Picture]:
    rows = load_split(source, split).cast_column("image", ImageColumn(decode=False))
    return [Picture(Path(row["image"]["path"]), row["captions"]) for row in rows]


def read_things(data: Path) -> dict[Path, list[str]]:
    names = json.loads((data / "things/names.json").read_bytes())
    return {(data / "things/images" / file).resolve(): own for file, own in names.items()}


def is_named(caption: str, names: Sequence[str]) -> bool:
    text, *names = (re.sub(r"\W+", " ", each.lower()) for each in (caption, *names))
    return any(re.search(rf"\b{name}(e?s)?\b", text) for name in names)


def is_colour_photo(picture: Picture) -> bool:
    saturation = ImageStat.Stat(Image.open(picture.path).convert("RGB").convert("HSV")).mean[1]
    said = " ".join(picture.references)
    return (
        saturation > LEAST_SATURATION and not BLACK_AND_WHITE.search(said) and not re.search("sepia|old photo", said)
    )


def ciders(captions: Sequence[str], pictures: Sequence[Picture]) -> list[float]:
    return score_captions(captions, [picture.references for picture in pictures]).rows["cider"]


def share(hits: Iterable[Any]) -> str:
    hits = list(map(bool, hits))
    return f"{fmean(hits):.1%} of {len(hits)}"


def wide_figures(
    captions: Sequence[str], pictures: Sequence[Picture], things: dict[Path, list[str]]
) -> dict[str, str]:
    """A picture is no photo if most of its references begin with a kind, and a photo if none does."""
    pairs = list(zip(captions, pictures, strict=True))
    kinds = [sum(bool(KIND.match(text)) for text in picture.references) for picture in pictures]
    photos = [pair for pair, count in zip(pairs, kinds, strict=True) if count == 0]
    others = [caption for caption, count in zip(captions, kinds, strict=True) if count > 2]
    lengths = [len(caption.split()) for caption in captions]
    return {
        "CIDEr, pictures of many kinds": f"{100 * fmean(ciders(captions, pictures)):.1f}",
        "names a person where none is": share(PERSON.search(text) for text, own in pairs if not own.has_person),
        "says what kind of picture a non-photo is": share(map(KIND.match, others)),
        "says so of a photo": share(KIND.match(text) for text, _ in photos),
        "calls a colour photo black and white": share(
            BLACK_AND_WHITE.search(text) for text, own in photos if is_colour_photo(own)
        ),
        "names the thing": share(is_named(text, things[own.path]) for text, own in pairs if own.path in things),
        "words": f"{fmean(lengths):.1f}",
        "has 7 to 12 words": share(7 <= length <= 12 for length in lengths),
    }


def draw_sheets(folder: Path, pictures: Sequence[Picture], texts: Sequence[Sequence[str]]) -> None:
    """Numbered pictures above their texts, for reading. No score tells whether a caption is wholly true."""
    folder.mkdir(parents=True, exist_ok=True)
    (columns, rows), (width, height) = SHEET, (300, 300 + 38 * len(texts[0]))
    for start in range(0, len(pictures), columns * rows):
        sheet = Image.new("RGB", (columns * width, rows * height), "white")
        for index in range(start, min(start + columns * rows, len(pictures))):
            x, y = index % columns * width, (index - start) // columns * height
            sheet.paste(Image.open(pictures[index].path).convert("RGB").resize((292, 292)), (x, y))
            lines = "\n".join(textwrap.fill(f"{index}: {text}", 42) for text in texts[index])
            ImageDraw.Draw(sheet).multiline_text((x, y + 294), lines, "black", font_size=14, spacing=1)
        sheet.save(folder / f"{start}.png")


def sample(count: int, total: int) -> list[int]:
    return random.Random(0).sample(range(total), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--test", action="store_true", help="also score Flickr8k's test split")
    parser.add_argument("--sheets", type=Path, help="a folder for 100 pictures with the last model's captions")
    args = parser.parse_args()
    wide, things = read_wide(args.data), read_things(args.data)
    photos = {"COCO's validation photos": read_split(args.data / "coco", "validation")}
    if args.test:
        photos["Flickr8k's test split"] = read_split(args.data / "flickr8k", "test")

    columns = []
    for name in args.models:
        model, processor = load_captioner(name, dtype="float32")
        captioner = pipeline("image-to-text", model=model, processor=processor, batch_size=16)
        captions, *others = (
            [best["generated_text"] for [best] in captioner([picture.path for picture in pictures])]
            for pictures in (wide, *photos.values())
        )
        columns.append(wide_figures(captions, wide, things))
        for (title, pictures), own in zip(photos.items(), others, strict=True):
            columns[-1][f"CIDEr, {title}"] = f"{100 * fmean(ciders(own, pictures)):.1f}"
    print(f"| | {' | '.join(args.models)} |\n|---|{'---|' * len(columns)}")
    for title in columns[0]:
        print(f"| {title} | {' | '.join(column[title] for column in columns)} |")
    if args.sheets:
        chosen = sample(100, len(wide))
        draw_sheets(args.sheets, [wide[index] for index in chosen], [[captions[index]] for index in chosen])


if __name__ == "__main__":
    main()
