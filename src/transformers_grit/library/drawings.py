"""The files of `--draw`."""

import os
import re
from pathlib import Path
from urllib.parse import urlparse

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..files import new_file
from .permissions import new_file_like

MARK = ("Software", "transformers-grit")
MARK_WITHIN_BYTES = 128
DATA_SET_ROW = re.compile(r"([^/]*)#([^/]*/)?(\d+)$")


def save_drawing(drawing: Image.Image, folder: Path, source: str) -> None:
    """Pictures from several folders may share a name, and `folder` may even hold the originals."""
    if row := DATA_SET_ROW.search(source):
        stem = f"{row[1][:30]}-{(row[2] or '')[:20].replace('/', '-')}{row[3]}"
    else:
        stem = Path(urlparse(source).path if "://" in source else source).stem[:100] or "picture"
    stem = stem.encode(errors="replace")[:200].decode(errors="ignore")
    path, number = folder / f"{stem}.png", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}-{number}.png"
    folder.mkdir(parents=True, exist_ok=True)
    notes = PngInfo()
    notes.add_text(*MARK)
    with new_file_like(path, source) if os.path.isfile(source) else new_file(path) as scratch:  # noqa: PTH113
        drawing.save(scratch, "PNG", pnginfo=notes, icc_profile=None)


def is_drawing(name: str) -> bool:
    try:
        with Path(name).open("rb") as file:
            return "\0".join(MARK).encode() in file.read(MARK_WITHIN_BYTES)
    except OSError:
        return False
