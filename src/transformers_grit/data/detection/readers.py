"""One reader for each layout of annotation files. Each fills a `BoxStore`."""

import csv
from array import array
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..common.cache import batched
from ..common.cells import Row, as_id, as_text
from ..common.json_stream import json_members, json_values
from ..common.photos import clean_name
from ..common.splits import SPLITS, canonical_split
from ..common.text import TextFile
from .box_store import BATCH, BoxStore, ImageRecord, errors_naming

MISSING_BOX = (np.nan,) * 4
_GENOME_IMAGES_AT_ONCE = 128
_CSV_BLOCK = 1 << 20
_BLOCKS_TO_MERGE = 64
_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_category_id = lru_cache(maxsize=1 << 16)(as_id)


def read_coco(file: TextFile, store: BoxStore) -> None:
    """COCO's instances, and every file in their layout, such as those of Objects365."""
    store.declares_classes = True
    for key, items in json_members(file):
        if items is None:
            continue
        if key == "categories":
            store.class_names = {as_id(item["id"]): as_text(item["name"]) for item in items}
        elif key == "images":
            for batch in batched(items, BATCH):
                store.add_images([_coco_image(item) for item in batch])
        elif key == "annotations":
            for batch in batched(items, 512):  # polygons are large
                _add_coco_boxes(batch, store)
    if not store.class_names:
        raise ValueError(f"{file.path} lists no `categories`; a file of boxes in COCO's layout does.")


def _coco_image(item: Row) -> ImageRecord:
    # LVIS names a photo only by its address, which ends with COCO's folder and file.
    name = item.get("file_name") or "/".join(item.get("coco_url", "").split("/")[-2:]) or item["file_name"]
    return ImageRecord(
        _id_text(item["id"]), clean_name(name), int(item.get("width") or 0), int(item.get("height") or 0)
    )


def _id_text(value: Any) -> str:
    return str(value) if type(value) is int else as_text(value)


def _add_coco_boxes(items: list[Row], store: BoxStore) -> None:
    if "caption" in items[0] and "bbox" not in items[0]:
        raise ValueError(f"{store.origin} holds captions and no boxes; give COCO's instances file.")
    store.add_boxes(
        [_id_text(item["image_id"]) for item in items],
        [store.category_codes[_category_id(item["category_id"])] for item in items],
        [item.get("bbox") or MISSING_BOX for item in items],
        [item.get("area") for item in items],
        [item.get("iscrowd") in (1, "1") for item in items],
        [attribute_codes(item["attributes"], store) if "attributes" in item else () for item in items],
    )


def attribute_codes(words: Any, store: BoxStore) -> list[int]:
    """Only a list of words counts: labelling tools keep flags such as `occluded` under the same key."""
    if not isinstance(words, list):
        return []
    return [store.attribute_codes[name] for word in words if isinstance(word, str) and (name := as_text(word).lower())]


def read_visual_genome(file: TextFile, store: BoxStore) -> None:
    """`objects.json`, with `attributes.json`, `image_data.json` and lists of splits if they lie beside it."""
    path = file.path
    facts_file, attributes_file = path.with_name("image_data.json"), path.with_name("attributes.json")
    with errors_naming(str(facts_file)):
        facts = _genome_image_facts(facts_file)
    with errors_naming(str(attributes_file)):
        attributes = _GenomeAttributes(attributes_file, store)
    splits = _genome_splits(path.parent)
    unlisted = "" if "train" in splits.values() else "train"
    for batch in batched((item for _, item in json_values(file)), _GENOME_IMAGES_AT_ONCE):
        images = []
        for item in batch:
            image_id = _genome_id(item)
            width, height, coco_id = facts.get(image_id, (0, 0, None))
            store.knows_coco_ids &= image_id in facts
            split = splits.get(str(image_id), unlisted) if splits else None
            images.append(ImageRecord(str(image_id), f"{image_id}.jpg", width, height, coco_id, split))
        store.add_images(images)
        objects = [(_genome_id(item), thing) for item in batch for thing in item["objects"]]
        store.add_boxes(
            [str(image_id) for image_id, _ in objects],
            [store.category_codes[_genome_name(thing)] for _, thing in objects],
            [(thing["x"], thing["y"], thing["w"], thing["h"]) for _, thing in objects],
            attribute_codes=[attributes.of(image_id, thing) for image_id, thing in objects],
        )
    store.class_names = {name: name for name in store.category_codes if name}


def _items_if_any(path: Path) -> Iterator[Row]:
    return (item for _, item in (json_values(TextFile(path)) if path.is_file() else ()))


def _genome_id(item: Row, key: str = "image_id") -> int:
    return int(item["id"] if key not in item and "id" in item else item[key])  # version 1.0 says `id`


def _genome_name(thing: Row) -> str:
    return as_text((thing.get("names") or [thing.get("name")])[0]).lower()


def _genome_image_facts(path: Path) -> dict[int, tuple[int, int, int | None]]:
    return {_genome_id(item): (item["width"], item["height"], item["coco_id"]) for item in _items_if_any(path)}


def _genome_splits(folder: Path) -> dict[str, str]:
    """The split of each image id, from lists such as `test.txt` whose lines start with an id or a photo's path."""
    lists = {file: split for file in sorted(folder.glob("*.txt")) if (split := canonical_split(file.stem)) in SPLITS}
    return {Path(line.split()[0]).stem: split for file, split in lists.items() for _, line in TextFile(file).lines()}


class _GenomeAttributes:
    """Attributes by image and object id, in sorted arrays: the two files need not be in one order."""

    def __init__(self, path: Path, store: BoxStore) -> None:
        keys, codes = array("q"), array("i")
        for item in _items_if_any(path):
            for thing in item["attributes"]:
                for code in attribute_codes(thing.get("attributes"), store):
                    keys.append(_genome_id(item) << 32 | _genome_id(thing, "object_id"))
                    codes.append(code)
        order = np.argsort(keys, kind="stable")
        self.keys, self.codes = np.asarray(keys)[order], np.asarray(codes)[order]

    def of(self, image_id: int, thing: Row) -> list[int]:
        codes: list[int] = []
        if len(self.keys):
            # Version 1.4 merged objects, and its attributes still carry the ids from before.
            for object_id in (_genome_id(thing, "object_id"), *(thing.get("merged_object_ids") or ())):
                key = image_id << 32 | object_id
                start, end = self.keys.searchsorted((key, key + 1))
                codes += self.codes[start:end].tolist()
        return list(dict.fromkeys(codes))


def read_open_images(file: TextFile, store: BoxStore) -> None:
    """A `bbox.csv` file. Its boxes are fractions of the photo, whose size it does not give."""
    store.class_names = dict(_open_images_classes(file.path))
    store.has_relative_boxes = True
    seen = []
    for block in _csv_blocks(file):
        labels = block["LabelName"].dictionary_encode()
        codes = np.array([store.category_codes[label] for label in labels.dictionary.to_pylist()], np.int32)
        xywh = np.column_stack([block[name].to_numpy(zero_copy_only=False) for name in _CORNERS])
        xywh[:, 2:] -= xywh[:, :2]
        is_group = pc.equal(block["IsGroupOf"], 1).fill_null(False).to_numpy(zero_copy_only=False)
        store.add_boxes(block["ImageID"], codes[labels.indices.to_numpy()], xywh, is_crowd=is_group)
        seen.append(block["ImageID"].unique())
        if len(seen) > _BLOCKS_TO_MERGE:  # an unsorted file names an image in many blocks
            seen = [pa.chunked_array(seen).unique()]
    image_ids = pa.chunked_array(seen, pa.string()).unique()
    for batch in batched((image_id.as_py() for image_id in image_ids), BATCH):
        store.add_images([ImageRecord(image_id, f"{image_id}.jpg") for image_id in batch])


def _csv_blocks(file: TextFile) -> Iterator[pa.RecordBatch]:
    header = next(csv.reader(file.start.splitlines()), [])
    types = {"ImageID": pa.string(), "LabelName": pa.string()} | dict.fromkeys(_CORNERS, pa.float64())
    if missing := [name for name in types if name not in header]:
        raise ValueError(f"{file.path} lacks the columns {', '.join(missing)} of an OpenImages box file.")
    types["IsGroupOf"] = pa.int8()
    with pyarrow.csv.open_csv(
        file.path,
        pyarrow.csv.ReadOptions(block_size=_CSV_BLOCK, encoding=file.encoding),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), include_missing_columns=True
        ),
    ) as blocks:
        yield from blocks


def _open_images_classes(boxes: Path) -> Iterator[tuple[str, str]]:
    folders = [boxes.parent, boxes.parent.parent, boxes.parent.parent / "metadata"]
    files = next(filter(None, (sorted(folder.glob("*class*description*.csv")) for folder in folders)), None)
    if not files:
        raise FileNotFoundError(
            f"{boxes} names its classes by code, and no file such as class-descriptions-boxable.csv lies beside it."
        )
    is_challenge = "challenge" in boxes.name
    best = max(files, key=lambda file: (("challenge" in file.name) == is_challenge, "boxable" in file.name))
    with TextFile(best).open() as text:
        # Only some versions have a header, and no box has its "code".
        yield from ((row[0], as_text(row[1])) for row in csv.reader(text) if len(row) > 1)
