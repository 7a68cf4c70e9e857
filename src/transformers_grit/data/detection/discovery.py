"""From the path that a user gives to the annotations of each split."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..arrow_sources import is_saved_dataset, open_hub, open_parquet, open_saved
from ..discovery import local_path, split_of
from ..photos import photo_roots
from ..readers import walk
from ..source import CaptionSource
from ..splits import UNSPLIT, canonical_split
from .hub import read_table
from .readers import read_coco, read_open_images, read_visual_genome
from .source import DetectionSource, Layout
from .spool import Spool

_READERS = {
    "coco": read_coco,
    "objects365": read_coco,
    "visual_genome": read_visual_genome,
    "open_images": read_open_images,
}
_COCO_COMPANIONS = re.compile(r"^(captions|person_keypoints|stuff|panoptic|image_info)_", re.IGNORECASE)
_COCO_START = re.compile(r'\s*\{.*?"(images|annotations|categories)"\s*:\s*\[', re.DOTALL)
_KARPATHY_CAPTIONS = re.compile(r'"sentences"\s*:\s*\[')
_GENOME_START = re.compile(r'\s*\[\s*\{.*?"objects"\s*:\s*\[', re.DOTALL)
_OBJECTS365 = re.compile(r"objects?365|objv2", re.IGNORECASE)
_START_BYTES = 1 << 16


@dataclass
class Part:
    """The annotations of one split, not yet read."""

    origin: str
    layout: Layout
    photo_roots: list[Path]
    read: Callable[[Spool], None]


def find_parts(source: DetectionSource) -> dict[str, Part]:
    """The source's parts by split; `UNSPLIT` for a lone part that names none."""
    is_hub = source.layout == "hub"
    place = CaptionSource(
        path=source.path, layout="hub" if is_hub else None, config_name=source.config_name, revision=source.revision
    )
    path = Path(source.path).expanduser() if is_hub else local_path(place)
    roots = []
    if source.images is not None:
        roots = [Path(source.images).expanduser().resolve()]
        if not roots[0].is_dir():
            raise FileNotFoundError(f"There is no folder of photos {roots[0]} (`images`).")

    if path is not None and is_saved_dataset(path):
        tables = open_saved(path)
    elif path is not None and path.is_file() and path.suffix.lower() == ".parquet":
        tables = open_parquet([path], path)
    elif path is None or is_hub:
        tables = open_hub(place)
    else:
        files = [path] if path.is_file() else _annotation_files(path)
        if parts := _file_parts(files, path, source, roots):
            return parts
        if not (parquet := [file for file in files if file.suffix.lower() == ".parquet"]):
            raise ValueError(
                f"Found no boxes in {path}: no JSON file in COCO's layout, objects.json of Visual Genome or bbox.csv "
                "of OpenImages. For a folder that `datasets` loads, set `layout` to hub."
            )
        tables = open_parquet(parquet, path)
    if not roots and path is not None and path.exists():
        roots = [path.resolve() if path.is_dir() else path.parent.resolve()]
    return {
        canonical_split(name): Part(f"{source.path} ({name})", "hub", roots, partial(read_table, table, source))
        for name, table in tables.items()
        if len(table)
    }


def _annotation_files(folder: Path) -> list[Path]:
    entries = walk(folder, depth=2)
    files = (Path(entry) for entry in entries if entry.name.lower().endswith((".json", ".csv", ".parquet")))
    return sorted(file for file in files if not _COCO_COMPANIONS.search(file.name))


def _layout_of(file: Path, given: Path) -> Layout | None:
    with file.open("rb") as opened:
        start = opened.read(_START_BYTES).decode("utf-8-sig", errors="ignore")
    if {"ImageID", "LabelName", "XMin"} <= set(re.findall(r"\w+", start.partition("\n")[0][:1000])):
        return "open_images"
    if file.name == "objects.json" and start.lstrip().startswith("["):
        return "visual_genome"
    if file == given and _GENOME_START.match(start):
        return "visual_genome"
    if file != given and _KARPATHY_CAPTIONS.search(start):
        return None
    if _COCO_START.match(start) or (file == given and file.suffix.lower() == ".json"):
        return "objects365" if _OBJECTS365.search(file.name) else "coco"
    return None


def _file_parts(files: list[Path], given: Path, source: DetectionSource, roots: list[Path]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    for file in files:
        layout = source.layout if source.layout and file == given else _layout_of(file, given)
        if layout is None or _READERS[layout] is not _READERS[source.layout or layout]:
            continue
        if source.config_name or source.revision or source.box_format != "xywh":
            raise ValueError(f"`config_name`, `revision` and `box_format` are for Hub data sets, and {file} is none.")
        split = split_of(file, given)
        if split in parts:
            raise ValueError(
                f"{given} holds more than one set of boxes: {parts[split].origin} and {file}. "
                "Give one file as the path."
            )
        layout = source.layout or layout
        parts[split] = Part(str(file), layout, roots or photo_roots(file, given), partial(_READERS[layout], file))
    if len(parts) > 1 and UNSPLIT in parts:
        if "train" in parts:
            raise ValueError(
                f"{parts[UNSPLIT].origin} names no split, and lies beside {parts['train'].origin}. "
                "Give one file as the path."
            )
        parts["train"] = parts.pop(UNSPLIT)
    return parts
