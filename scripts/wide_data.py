"""grit-wide's training captions: each source in one spelling, and pictures for what the sources lack."""

import json
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from datasets import Image as ImageColumn
from drawn_pictures import drawn_pictures
from PIL import Image, ImageOps, ImageStat
from transformers import pipeline

from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.training.styles import ORDINARY_WORDS

Row = tuple[str, list[str]]

# Most of the captions are British already.
SPELLINGS = {
    **{"gray": "grey", "color": "colour", "center": "centre", "theater": "theatre", "harbor": "harbour"},
    **{"neighbor": "neighbour", "armor": "armour", "parlor": "parlour", "jewelry": "jewellery", "mold": "mould"},
    **{"donut": "doughnut", "mustache": "moustache", "pajama": "pyjama", "aluminum": "aluminium", "plow": "plough"},
    **{"traveling": "travelling", "traveler": "traveller", "labeled": "labelled", "paneled": "panelled"},
    **{"shoveling": "shovelling", "signaling": "signalling", "snorkeler": "snorkeller", "wooly": "woolly"},
}
AMERICAN = re.compile(rf"(?<!stin)(?:{'|'.join(SPELLINGS)})(?!ado)")  # but for stingray and Colorado
PHRASES = {r"\btire(?=s?\b)": "tyre", r"\bcentreed\b": "centred", r"\bomelet\b": "omelette"}
PHRASES |= {r"\bt ?shirt": "t-shirt", r"\bclose ?up(?= of\b| view\b)": "close-up", r'["#()&]|\.\.+': " "}
HAS_COLOUR = re.compile(
    r"\b(red|orange|yellow|green|blue|purple|pink|brown|black|white|grey|gold\w*|tan|beige|cream|silver|lilac|violet"
    r"|turquoise|teal|maroon|navy|ginger|blonde?|rust\w*|\w*colour\w*|rainbow|sunset|sepia)\b"
)
HAS_KIND = re.compile(r"\b(photo|view|close-up|illustration|drawing|painting|sketch|cartoon|logo|diagram|render)")
# These sources have photos of scenes, and few cut-outs. COCO's file names start with 0.
PHOTO_SOURCES = ("imagenet-", "bsds500-", "sun-", "sports100-", "nips17-", "0")
SATURATED = 50
FADED_COPIES = {"black and white": 170, "sepia": 50}
# How many rows of each source give the vocabulary, and how many of its photos grit-small captions.
VOCABULARY_ROWS = {"wide": None, "more-coco": None, "coco": None, "made": None, "flickr8k": 1500}
DISTILLED_ROWS = {"coco": 2000, "more-coco": 1500, "flickr8k": 700}


def british(text: str) -> str:
    text = AMERICAN.sub(lambda found: SPELLINGS[found[0]], text.lower())
    for pattern, spelling in PHRASES.items():
        text = re.sub(pattern, spelling, text)
    return " ".join(text.split())


def read_rows(source: Path) -> list[Row]:
    rows = load_split(str(source), "train", validation_size=0).cast_column("image", ImageColumn(decode=False))
    return [(str(Path(row["image"]["path"]).resolve()), list(map(british, row["captions"]))) for row in rows]


def faded_copies(rows: list[Row]) -> Iterator[tuple[str, Image.Image, list[str]]]:
    """Grey and sepia copies of colourful photos, whose short captions name no colour."""
    chance = random.Random(0)
    kinds = [kind for kind, count in FADED_COPIES.items() for _ in range(count)]
    for path, (short, *_) in chance.sample(rows, len(rows)):
        is_plain = len(short.split()) <= 5 and not HAS_COLOUR.search(short) and not HAS_KIND.search(short)
        if not (is_plain and Path(path).name.startswith(PHOTO_SOURCES)):
            continue
        photo = Image.open(path).convert("RGB")
        if kinds and ImageStat.Stat(photo.convert("HSV")).mean[1] > SATURATED:
            kind, grey = kinds.pop(), ImageOps.autocontrast(photo.convert("L"))
            tone = (chance.randint(140, 165), chance.randint(110, 122), chance.randint(70, 95))
            faded = ImageOps.colorize(grey, "#1c1008", "#fdf2dc", tone) if kind == "sepia" else grey
            yield f"faded-{len(kinds)}", faded, [f"a {kind} photo of {short}"]


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    path.write_text("".join(json.dumps({"image": image, "captions": texts}) + "\n" for image, texts in rows))


def write_wide_data(data: Path, folder: Path) -> None:
    """`data` has `coco/`, `flickr8k/`, and `wide/` with a short and a long caption for each picture."""
    sources = {"wide": "wide/train.jsonl", "more-coco": "wide/more-coco.jsonl", "coco": "coco", "flickr8k": "flickr8k"}
    rows = {name: read_rows(data / source) for name, source in sources.items()}
    rows["coco"].sort(key=lambda row: len(row[1]) == 1)  # a recipe may take only the first
    sentences = [texts[-1] for _, texts in rows["wide"]]
    rows["made"] = []
    for name, picture, captions in (*drawn_pictures(sentences), *faded_copies(rows["wide"] + rows["more-coco"])):
        picture.save(folder / f"{name}.webp", quality=85)
        rows["made"].append((f"{name}.webp", captions))
    for name in ("coco", "flickr8k"):  # so that the short and the long style are each one writer's
        ordinary = (
            (path, [text for text in texts if len(text.split()) in ORDINARY_WORDS]) for path, texts in rows[name]
        )
        rows[f"{name}-ordinary"] = [(path, texts) for path, texts in ordinary if texts]
    for name, own in rows.items():
        write_rows(folder / f"{name}.jsonl", own)


def stored_rows(folder: Path, name: str, count: int | None) -> list[Row]:
    rows = map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines()[:count])
    return [(row["image"], row["captions"]) for row in rows]


def write_distilled_data(teacher: str, data: Path, folder: Path) -> None:
    """The `teacher`'s captions of photos of people and streets. `data` is from `write_wide_data`."""
    model, processor = load_captioner(teacher, dtype="float32")
    paths = [path for name, count in DISTILLED_ROWS.items() for path, _ in stored_rows(data, name, count)]
    results = pipeline("image-to-text", model=model, processor=processor)(paths, batch_size=32)
    rows = ((path, british(best["generated_text"])) for path, [best] in zip(paths, results, strict=True))
    write_rows(
        folder / "captions.jsonl", ((path, [text]) for path, text in rows if len(text.split()) in ORDINARY_WORDS)
    )
