"""The one image reader: paths, URLs, open files, bytes, base64, arrays and PIL images as RGB pictures."""

import base64
import io
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.request import urlopen

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from .colour_profiles import in_srgb
from .downloads import MAX_DOWNLOAD_BYTES, TIMEOUT_SECONDS, download, is_web_address
from .files import check_sides, format_of, open_picture
from .raw import has_raw_tags

CHANNEL_COUNTS = (1, 2, 3, 4)
CHANNEL_AXES = {"channels_first": (0,), "channels_last": (-1,)}
# Resizing takes fractions a little past 1, and no picture on the scale of 255 is this dark.
LARGEST_FRACTION = 1.5
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)
REDUCIBLE = ("JPEG", "MPO", "RAW")  # may be decoded at less than their size
STRAIGHT_ALPHA = {"La": "LA", "RGBa": "RGBA"}
WHITE_IS_ZERO = 0
BASE64 = re.compile(r"(data:[\w/+.;=-]{0,200}base64,)?([\w+/\s-]{32,})[=\s]*", re.ASCII)
LONGEST_PATH = 1024

Photo = str | os.PathLike[str] | Image.Image


class Picture(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # the upright original's width and height, which `image` may fall short of


def is_undecoded(value: Any) -> bool:
    """Whether this is what `datasets.Image(decode=False)` gives."""
    return isinstance(value, Mapping) and set(value) == {"bytes", "path"}


def as_list(images: Any) -> list[Any]:
    """One picture, nested lists of them or a stack of arrays, as a flat list."""
    if isinstance(images, list | tuple) or getattr(images, "ndim", None) == 4:
        return [image for item in images for image in as_list(item)]
    return [images]


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Floats up to 1 are fractions; 16-bit values, and other integers above 255, are scaled down."""
    is_integer = np.issubdtype(values.dtype, np.integer)
    low, high = values.min().item(), values.max().item()
    if not 0 <= low <= high < (2**16 if is_integer else 256):
        raise ValueError(f"Pixel values run from {low:g} to {high:g}; they must be in 0..1, 0..255 or 16 bits.")
    if is_integer:
        return (values >> 8 if values.dtype.name == "uint16" or high > 255 else values).astype(np.uint8)
    return (values * (255.0 if high <= LARGEST_FRACTION else 1.0)).round().clip(max=255).astype(np.uint8)


def _is_tensor(value: Any) -> bool:
    """An exported model's script has a copy of this file, and no PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_array(array: Any, layout: str | None = None) -> Image.Image:
    """Where both ends could be the channels, they are a tensor's first and a NumPy array's last, or as in `layout`."""
    axes: tuple[int, ...] = (-1, 0)
    if _is_tensor(array):
        array, axes = (array.float() if array.is_floating_point() else array).numpy(force=True), (0, -1)
    if layout is not None:
        if layout not in CHANNEL_AXES:
            raise ValueError(f"input_data_format is {layout!r}; it must be {' or '.join(CHANNEL_AXES)}.")
        axes = CHANNEL_AXES[layout]
    if array.ndim == 2:
        array, axes = array[..., None], (-1,)
    fitting = [axis for axis in axes if array.ndim == 3 and array.size and array.shape[axis] in CHANNEL_COUNTS]
    if not fitting:
        raise ValueError(f"An image array needs a height, a width and 1 to 4 channels; this is {array.shape}.")
    # Two is more often a side than grey with alpha.
    pixels = _eight_bits(np.moveaxis(array, min(fitting, key=lambda axis: array.shape[axis] == 2), -1))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def orientation_of(image: Image.Image) -> int | None:
    try:
        orientation = image.getexif().get(Base.Orientation)
    except Exception:  # broken metadata raises many types, and does not spoil the pixels
        return None
    return orientation if orientation in UPRIGHT else None


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips these at 255, and heeds neither a TIFF's depth nor which end is white."""
    values = np.asarray(image)
    is_sixteen_bits = image.mode == "I" and image.format in ("PNG", "PPM")
    tags = getattr(image, "tag_v2", {})
    if tags.get(Base.BitsPerSample) == (12,):
        grey = from_array(values.astype(np.uint16) << 4)
    else:
        grey = from_array(values.astype(np.uint16) if is_sixteen_bits else values)
    if tags.get(Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        grey = ImageOps.invert(grey)
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != clear))
    return grey


def _as_displayed(image: Image.Image, use_colour_profiles: bool) -> Picture:
    image.load()  # a TIFF turns itself upright here, and drops its tag
    original, orientation = image, orientation_of(image)
    if not image.width or not image.height:
        raise ValueError(f"The picture has no pixels: it is {image.width}x{image.height}.")
    if image.mode.startswith(("I", "F")):
        image = _from_deep_grey(image)
    if image.mode in STRAIGHT_ALPHA:
        image = image.convert(STRAIGHT_ALPHA[image.mode])
    if use_colour_profiles and isinstance(profile := original.info.get("icc_profile"), bytes):
        image = in_srgb(image, profile)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if orientation is not None:
        image = image.transpose(UPRIGHT[orientation])
    if image is not original:
        image.info = {}  # or a second reading would turn and convert it again
    return Picture(image, image.size)


def _from_base64(text: str) -> bytes | None:
    """Bare text counts only if it spells the start of a picture, and is no file's name."""
    if not (found := BASE64.fullmatch(text)):
        return None
    letters = "".join(found[2].split())
    content = base64.urlsafe_b64decode(letters + ("A==" if len(letters) % 4 == 1 else "=="))
    return content if found[1] or (format_of(content) and not os.path.exists(text)) else None  # noqa: PTH110


def _read_whole(file: Any) -> bytes:
    """From its start, as Pillow does. The file stays open."""
    if isinstance(file, io.TextIOBase):
        raise TypeError("An image file must be opened in binary mode, with 'rb'.")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return file.read()


def open_source(
    source: Any, timeout: float = TIMEOUT_SECONDS, max_bytes: int = MAX_DOWNLOAD_BYTES
) -> tuple[IO[bytes], str]:
    """A file that can seek, and what a message calls it."""
    if is_undecoded(source):
        source = source["path"] if source["bytes"] is None else source["bytes"]
    if isinstance(source, str):
        source = _from_base64(source) or source
    elif hasattr(source, "read") and not isinstance(source, os.PathLike):
        source = _read_whole(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source), "The image"
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"An image must be a path, a URL, a file, an array or a PIL image, not {type(source).__name__}."
        )
    name = os.fspath(source)
    if is_web_address(name):
        return io.BytesIO(download(name, timeout, max_bytes)), name
    if len(name) > LONGEST_PATH and not name.startswith("data:image/") and not os.path.exists(name):  # noqa: PTH110
        raise FileNotFoundError(f"{name[:40]!r}... ({len(name):,} characters) is no file, URL or picture in base64.")
    file = urlopen(name) if name.startswith("data:image/") else Path(name).open("rb")  # noqa: SIM115
    if file.seekable():
        return file, "The image" if name.startswith("data:") else name
    with file:
        return io.BytesIO(file.read()), name


def read_picture(
    source: Any,
    reduce_to: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    max_bytes: int = MAX_DOWNLOAD_BYTES,
    use_colour_profiles: bool = True,
) -> Picture:
    """A picture as it would be displayed: upright, in 8-bit sRGB, and on white where transparent.

    A PIL image that is all that already is returned itself, not a copy.

    Args:
        reduce_to: Lets a JPEG be decoded at down to an eighth of its size, while both sides keep so many pixels.
        timeout: Seconds, and `max_bytes` the size, that a download may take.
    """
    if isinstance(source, np.ndarray) or _is_tensor(source):
        source = from_array(source)
    if isinstance(source, Image.Image):
        check_sides(source)
        if has_raw_tags(getattr(source, "tag_v2", {})):
            raise OSError("Pillow opens only the thumbnail of a camera's raw file. Give the file's path or bytes.")
        return _as_displayed(source, use_colour_profiles)
    file, name = open_source(source, timeout, max_bytes)
    with file, open_picture(file, name) as image:
        if image.format not in REDUCIBLE:
            picture = _as_displayed(image, use_colour_profiles)
        else:
            size = (image.height, image.width) if orientation_of(image) in QUARTER_TURNS else image.size
            if reduce_to is not None:
                image.draft(None, (reduce_to, reduce_to))
            picture = Picture(_as_displayed(image, use_colour_profiles).image, size)
        # An opened image would go back to its file, which is about to be closed, for metadata and frames.
        return picture._replace(image=image.copy()) if picture.image is image and image.format != "JPEG" else picture


def to_rgb(image: Any, use_colour_profiles: bool = True) -> Image.Image:
    """The image of `read_picture`."""
    return read_picture(image, use_colour_profiles=use_colour_profiles).image
