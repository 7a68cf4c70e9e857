"""What CHAIR and the copied share need besides the references, as given or as it lies with the data."""

import logging
import re
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..data import CaptionSource, load_split
from ..data.captions.reading import read_source
from ..data.common.discovery import data_files, split_of
from ..data.common.splits import UNSPLIT, canonical_split

logger = logging.getLogger(__name__)

INSTANCES = re.compile(r"instances_.*\.json")


def instances_beside(data: str, split: str) -> Path | None:
    """COCO's `instances_val2014.json` for its `captions_val2014.json`, or a folder's only such file of the split."""
    path = Path(data).expanduser()
    if path.is_dir():
        files = [file for file in data_files(path) if split_of(file, path) == canonical_split(split)]
    else:
        files = [path.with_name(path.name.replace("captions_", "instances_"))] if path.is_file() else []
    found = [file for file in files if INSTANCES.fullmatch(file.name) and file.is_file()]
    return found[0] if len(found) == 1 else None


def all_captions(dataset: Dataset) -> list[str]:
    batches = dataset.select_columns("captions").iter(1000)
    return [caption for batch in batches for captions in batch["captions"] for caption in captions]


def own_training_captions(data: str, split: str, source: dict[str, Any]) -> list[str] | None:
    """Those of local data that has a training split besides `split`. A Hub data set's would have to be downloaded."""
    if canonical_split(split) == "train" or not Path(data).expanduser().exists():
        return None
    try:
        splits, _ = read_source(CaptionSource(path=data, **source), "train")
        if UNSPLIT in splits and source.get("validation_size"):
            return all_captions(load_split(data, "train", **source))
    except (OSError, ValueError) as error:  # nobody asked for them, so the evaluation goes on
        logger.warning("The share of copied captions is left out: %s", error)
        return None
    return all_captions(splits["train"]) if "train" in splits and len(splits["train"]) else None
