"""A data set's photo in a form that the image reader takes."""

from typing import Any

from datasets import Image, config

from ..model.downloads import is_web_address
from ..model.picture_files import our_pixel_limit
from ..model.pictures import is_undecoded
from .photos import is_url


def readable(photo: Any) -> Any:
    """Only `datasets` reaches into archives, cloud stores and private repositories, so it decodes what lies there."""
    if isinstance(photo, str):
        photo = {"bytes": None, "path": photo}
    if not is_undecoded(photo) or photo["bytes"] is not None or not is_url(path := photo["path"]):
        return photo
    if is_web_address(path) and not path.startswith(f"{config.HF_ENDPOINT}/"):
        return photo
    with our_pixel_limit():
        return Image().decode_example(photo)
