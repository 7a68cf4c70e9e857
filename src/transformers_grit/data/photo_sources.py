"""A data set's photo in a form that the image reader takes."""

from typing import Any

from datasets import DownloadConfig, config
from datasets.utils.file_utils import xopen

from ..model.downloads import is_web_address
from ..model.pictures import is_undecoded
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
