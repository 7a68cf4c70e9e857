"""A row's photo as pixels, and the seed of their augmentation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from datasets import DownloadConfig, config
from datasets.utils.file_utils import xopen
from PIL.Image import Image

from ...model.pictures.downloads import is_web_address
from ...model.pictures.reading import is_undecoded, to_rgb
from .photos import is_url


def readable(photo: Any) -> Any:
    """Only `datasets` reaches into archives, cloud stores and private repositories, so it fetches what lies there."""
    if isinstance(photo, str):
        photo = {"bytes": None, "path": photo}
    if not is_undecoded(photo) or photo["bytes"] is not None or not is_url(path := photo["path"]):
        return photo
    if is_web_address(path) and not path.startswith(f"{config.HF_ENDPOINT}/"):
        return photo
    with xopen(path, "rb", download_config=DownloadConfig()) as file:
        return file.read()


def open_photo(photo: Any, use_colour_profiles: bool = True) -> Image:
    """The picture in an `image` column, whether `datasets` has decoded it or not."""
    return to_rgb(readable(photo), use_colour_profiles)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """A row's own seed makes its augmentation the same in any worker, process or resumed run."""
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield
