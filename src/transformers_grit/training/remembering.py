"""Against forgetting: other photos, with the captions that the starting model gives them, join the training data."""

import logging
from pathlib import Path

import numpy as np
from datasets import Dataset, Features, Image, List, Value

from ..data import check_dataset
from ..library.finding import find_items

logger = logging.getLogger(__name__)

FEWEST_PHOTOS = 50
FEATURES = Features(image_id=Value("int64"), image=Image(decode=False), captions=List(Value("string")))


def photos_to_remember(folder: str, training_images: int) -> Dataset:
    """About as many of the folder's photos as the run trains on, evenly spread, and as yet without captions."""
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise FileNotFoundError(f"remember: there is no folder {folder}.")
    if not (names := sorted(item.name for item in find_items(str(path)) if item.fault is None)):
        raise ValueError(f"remember: {folder} holds no photos.")
    chosen = np.unique(np.linspace(0, len(names) - 1, max(training_images, FEWEST_PHOTOS), dtype=int)).tolist()
    rows = [{"image_id": index, "image": {"path": names[index], "bytes": None}, "captions": []} for index in chosen]
    photos, report = check_dataset(Dataset.from_list(rows, FEATURES), require_captions=False)
    logger.info("%s (to remember): %d images", folder, len(photos))
    if report:
        logger.warning("Left out of %s:\n%s", folder, report)
    return photos


def with_captions(photos: Dataset, captions: list[str]) -> Dataset:
    rows = [row | {"captions": [caption]} for row, caption in zip(photos, captions, strict=True)]
    return Dataset.from_list(rows, FEATURES)
