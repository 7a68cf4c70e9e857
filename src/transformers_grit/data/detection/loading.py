"""`load_detection`."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, concatenate_datasets

from ..common.cache import scratch_folder
from ..common.report import NO_SPLIT, DataReport
from ..common.splits import SPLITS, UNSPLIT, canonical_split, held_out_count, images_in_size, lowest_lots
from .box_store import BoxStore, CategoryId
from .discovery import Part, find_parts
from .exclusion import ExcludedPhotos
from .labels import LabelMap, Vocabulary, fold_name, read_label_map
from .photos import PhotoLocator
from .rows import EXCLUDED, RowWriter
from .source import DetectionSource, Exclusion

logger = logging.getLogger(__name__)

Described = str | os.PathLike[str] | Mapping[str, Any]

_GENOME_CLASSES, _GENOME_ATTRIBUTES = 1594, 400  # the paper's


@dataclass
class DetectionData:
    """Photos with boxes from several sources, in one label space.

    Attributes:
        train: The training images of all sources, each as often as its source's `repeat`.
        validation: By source name, its validation part, or the split that was asked for.
        labels: The name of each class id.
        attributes: The name of each attribute id.
        category_ids: By source name, the class ids that it annotates, each with the source's own id for it.
        report: What was left out or changed.
    """

    train: Dataset | None
    validation: dict[str, Dataset]
    labels: list[str]
    attributes: list[str]
    category_ids: dict[str, dict[int, CategoryId]]
    report: DataReport


def load_detection(
    sources: Sequence[DetectionSource | Described] | DetectionSource | Described,
    *,
    label_map: LabelMap | None = None,
    attributes: Sequence[str] | None = None,
    exclude: Sequence[Exclusion | Described] = (),
    split: str | None = None,
) -> DetectionData:
    """Load photos with boxes from one or more sources, in one label space.

    A row is one image: `image_id`, `image` (undecoded), `width`, `height` and `has_attributes`, and a value a box in
    `boxes` (x, y, width and height in pixels), `labels`, `areas`, `is_crowd` and `attributes`.

    Args:
        sources: Each a `DetectionSource`, its fields, or a path.
        label_map: Names and their class ids, or a JSON file of them. Without it, classes are merged by name.
        attributes: The attribute names, in id order. Without them, those of the sources are merged by name.
        exclude: Caption data sets whose photos are left out of `train`; each an `Exclusion`, its fields, or a path.
        split: Load only this split of each source, into `validation`, for scoring.
    """
    listed = [sources] if isinstance(sources, DetectionSource | str | os.PathLike | Mapping) else sources
    named = _by_name([DetectionSource.model_validate(source) for source in listed])
    classes = Vocabulary(None if label_map is None else read_label_map(label_map))
    # Everything is found before anything is read, so that a wrong path stops the run at once.
    parts = {name: find_parts(source) for name, source in named.items()}
    excluded = ExcludedPhotos([] if split else [Exclusion.model_validate(exclusion) for exclusion in exclude])
    corpus = _Corpus(classes, Vocabulary.of(attributes), excluded, split and canonical_split(split))

    with scratch_folder() as scratch:
        for name, source in named.items():
            corpus.add(name, source, parts[name], scratch)
        data = corpus.write()
    if excluded and not any(kind.endswith(EXCLUDED) for kind in data.report.counts):
        logger.warning("`exclude` names no photo of the training data.")
    return data


def _by_name(sources: list[DetectionSource]) -> dict[str, DetectionSource]:
    if not sources:
        raise ValueError("Give at least one source of boxes.")
    paths = [Path(source.path).expanduser().resolve() for source in sources]
    short = [path.stem if path.is_file() else path.name for path in paths]
    names = [
        source.name or (name if short.count(name) == 1 else source.path)
        for source, name in zip(sources, short, strict=True)
    ]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two sources are called {repeated[0]!r}; give each its own `name`.")
    return dict(zip(names, sources, strict=True))


class _Selection(NamedTuple):
    """Some images of one annotation file."""

    part: Part
    store: BoxStore
    mask: np.ndarray

    def divide(self, size: float) -> tuple["_Selection", "_Selection"]:
        """The rest, and the share or number of images that `size` asks for."""
        ids = (image_id for chunk in self.store.images["id"].chunks for image_id in chunk.to_pylist())
        held = lowest_lots(ids, held_out_count(int(self.mask.sum()), size), self.mask)
        return self._replace(mask=self.mask & ~held), self._replace(mask=held)


@dataclass
class _Corpus:
    classes: Vocabulary
    attributes: Vocabulary
    excluded: ExcludedPhotos
    wanted: str | None
    report: DataReport = field(default_factory=DataReport)
    category_ids: dict[str, dict[int, CategoryId]] = field(default_factory=dict)
    pending: list[tuple[str, RowWriter, np.ndarray]] = field(default_factory=list)

    def add(self, name: str, source: DetectionSource, parts: dict[str, Part], scratch: Path) -> None:
        read = {split: _read(part, split, source, scratch) for split, part in self._needed(source, parts).items()}
        splits = self._choose(source, self._splits(name, parts, read), list(parts))
        class_ids, attribute_ids = self._number(name, source, next(iter(parts.values())), read)
        for split, (part, store, mask) in splits.items():
            for_training = split == "train" and not self.wanted
            if for_training and self.excluded.has_coco_photos and not store.knows_coco_ids:
                raise ValueError(
                    f"Cannot exclude COCO's photos from {store.origin}: only image_data.json tells which they are. "
                    "Put that file, with every image in it, beside the annotations."
                )
            names = [store.class_names.get(category, "") for category in store.category_codes]
            writer = RowWriter(
                store,
                source,
                PhotoLocator(part.photo_roots, part.origin, store.split, part.layout == "objects365"),
                f"{name}, {split}",
                np.array([class_ids.get(class_name, -1) for class_name in names], np.int32),
                np.array([attribute_ids.get(word, -1) for word in store.attribute_codes], np.int32),
                for_training,
                self.excluded,
                self.report,
            )
            self.pending.append((name, writer, mask))

    def write(self) -> DetectionData:
        # One column has one type, so a source with ids of text makes all training ids text.
        integer_ids = all(writer.store.has_integer_ids for _, writer, _ in self.pending if writer.for_training)
        train, validation = [], {}
        for name, writer, mask in self.pending:
            rows = writer.write(mask, integer_ids if writer.for_training else writer.store.has_integer_ids)
            logger.info("%s: %s images", writer.title, f"{len(rows):,}")
            if writer.for_training:
                train += [rows] * writer.source.repeat
            else:
                validation[name] = rows
        joined = concatenate_datasets(train) if train else None
        return DetectionData(
            joined, validation, self.classes.names, self.attributes.names, self.category_ids, self.report
        )

    def _needed(self, source: DetectionSource, parts: dict[str, Part]) -> dict[str, Part]:
        """The files that bear on the result. Classes are counted, and images held out, in the training file."""
        if len(parts) == 1:
            return parts
        needed = {self.wanted} if self.wanted else {"train"} if source.validation_size == 0 else set(SPLITS[:2])
        holds_out = source.validation_size and "validation" not in parts and self.wanted == "validation"
        if holds_out or source.max_classes or source.max_attributes:
            needed.add("train")
        return {split: parts[split] for split in sorted(needed & parts.keys(), key=lambda split: split != "train")}

    def _splits(self, name: str, parts: dict[str, Part], read: dict[str, BoxStore]) -> dict[str, _Selection]:
        splits = {}
        for split, store in read.items():
            listed = store.images["split"]
            if listed.null_count:
                splits[split] = _Selection(parts[split], store, np.ones(len(listed), dtype=bool))
                continue
            for own_split in listed.unique().to_pylist():
                mask = pc.equal(listed, own_split)
                if own_split:
                    splits[own_split] = _Selection(parts[split], store, mask.to_numpy())
                else:
                    ids = store.images["id"].filter(mask)
                    self.report.tally(f"{name}: {NO_SPLIT}", len(ids), map(str, ids))
        return splits

    def _choose(
        self, source: DetectionSource, splits: dict[str, _Selection], files: list[str]
    ) -> dict[str, _Selection]:
        """Name the training split, hold images out of it if asked to, and keep the splits that are wanted."""
        if len(files) == len(splits) == 1:
            ((name, only),) = splits.items()
            if name == UNSPLIT and self.wanted in SPLITS and not source.validation_size:
                if self.wanted != "train":
                    logger.warning("%s names no splits, so all of it serves as %s.", source.path, self.wanted)
                return {str(self.wanted): only}
            if source.validation_size or (not self.wanted and (name not in SPLITS or source.validation_size == 0)):
                splits = {"train": only}
        if source.validation_size and "validation" in splits:
            own = splits["validation"]
            if images_in_size(int(own.mask.sum()), source.validation_size) < own.mask.sum():
                splits["validation"] = own.divide(source.validation_size)[1]
        elif source.validation_size and "train" in splits and "validation" not in files:
            splits["train"], splits["validation"] = splits["train"].divide(source.validation_size)
        wanted = [self.wanted] if self.wanted else ["train"] if source.validation_size == 0 else list(SPLITS[:2])
        if not (chosen := {split: splits[split] for split in wanted if split in splits}):
            has = ", ".join(sorted({*splits, *(files if len(files) > 1 else ())}))
            raise ValueError(f"{source.path} has no split {' or '.join(map(repr, wanted))}. It has: {has}.")
        if not self.wanted and "train" not in chosen:
            logger.warning("%s has no training split. To train on it, set `validation_size`.", source.path)
        return chosen

    def _number(
        self, name: str, source: DetectionSource, part: Part, read: dict[str, BoxStore]
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The ids of the source's classes and of its attributes, by name."""
        stores, is_genome = list(read.values()), part.layout == "visual_genome"
        max_classes = source.max_classes or (_GENOME_CLASSES if is_genome and not self.classes.is_fixed else None)
        counts = [store.class_counts() for store in stores]
        class_ids = self._admit(name, "classes", self.classes, counts, max_classes, stores[0].declares_classes)
        max_attributes = source.max_attributes or (
            _GENOME_ATTRIBUTES if is_genome and not self.attributes.is_fixed else None
        )
        attribute_ids = {}
        if self.attributes.names or not self.attributes.is_fixed:
            counts = [store.attribute_counts() for store in stores]
            attribute_ids = self._admit(name, "attributes", self.attributes, counts, max_attributes, False)
        self.category_ids[name] = {
            class_ids[class_name]: category
            for store in stores  # the file that is scored comes last
            for category, class_name in reversed(store.class_names.items())
            if class_name in class_ids
        }
        self.category_ids[name] = dict(sorted(self.category_ids[name].items()))
        return class_ids, attribute_ids

    def _admit(
        self,
        source: str,
        what: str,
        vocabulary: Vocabulary,
        counts: list[Counter[str]],
        limit: int | None,
        ordered: bool,
    ) -> dict[str, int]:
        """`counts` has an entry a file, with the training file first; only that one decides what is common."""
        names = list(dict.fromkeys(name for counted in counts for name in counted))
        by_frequency = sorted(names, key=lambda name: (-counts[0][name], name))
        ids = vocabulary.admit(names if ordered else by_frequency, counts[0], limit)
        for name in by_frequency:
            if name not in ids:
                is_unknown = vocabulary.is_fixed and vocabulary.find(name) is None
                self.report.add(f"{source}: {what} {'that did not map' if is_unknown else 'beyond the cap'}", name)
            elif fold_name(mapped := vocabulary.names[ids[name]]) != fold_name(name):
                self.report.add(f"{source}: {what} mapped to another name", f"{name} -> {mapped}")
        return ids


def _read(part: Part, split: str, source: DetectionSource, scratch: Path) -> BoxStore:
    logger.info("Reading %s (%s)", part.origin, part.layout)
    store = BoxStore(scratch, part.origin, split)
    with store.writing():
        part.read(store)
    new_names = {fold_name(old): new for old, new in source.rename.items()}
    if unused := new_names.keys() - set(map(fold_name, store.class_names.values())):
        logger.warning("`rename` names classes that %s does not have: %s", part.origin, ", ".join(sorted(unused)))
    store.class_names = {key: new_names.get(fold_name(name), name) for key, name in store.class_names.items()}
    return store
