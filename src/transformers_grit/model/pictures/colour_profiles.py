"""A picture's colours in sRGB, by the profile that it carries."""

import io
import itertools
from functools import lru_cache

from PIL import Image, ImageChops, ImageCms

# Profiles of sRGB differ in their rounding. Within so many levels of 255, the stored values stay.
SAME_COLOUR = 2
PROBE_LEVELS = range(0, 256, 15)


def _changes_colours(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    colours = bytes(itertools.chain(*itertools.product(PROBE_LEVELS, repeat=len(mode))))
    probe = Image.frombytes(mode, (len(colours) // len(mode), 1), colours)
    return max(ImageChops.difference(transform.apply(probe), probe.convert("RGB")).tobytes()) > SAME_COLOUR


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # it is broken, or of another colour space than the pixels; viewers ignore it too
        return None
    return transform if _changes_colours(transform, mode) else None


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """The image itself if the profile changes nothing. Transparency is kept."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if (transform := _transform(profile, mode)) is None:
        return image
    converted = transform.apply(image if image.mode == mode else image.convert(mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted
