"""Opens picture files by their content, under our own limits."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError, features

from .jpeg_endings import supply_end_marker
from .raw import RAW_SIGNATURE, RAW_SUFFIXES, RawFileError, RawImageFile, is_raw_tiff

MAX_PIXELS = 300_000_000  # phones reach 200 million, which Pillow refuses
MAX_SIDE = 1_000_000  # resizing takes far more memory for each pixel of a side than for each of the area
MAX_METADATA_BYTES = 64 << 20  # picture generators store their whole workflow, and Pillow stops at 1 MB
HEADER_BYTES = 32
# Grey TIFFs of 12 or 16 bits, in either byte order and with zero as white or black. Pillow knows half of these.
DEEP_GREY_TIFFS = {
    (order, zero, (1,), 1, (bits,), ()): modes
    for order, sixteen in ((b"II", "I;16"), (b"MM", "I;16B"))
    for bits, modes in ((12, ("I;16", "I;12")), (16, (sixteen, sixteen)))
    for zero in (0, 1)
}
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "raw": RAW_SIGNATURE,
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM....\x00{4}",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1....(....)*?avi[fs])",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|....JXL \r\n",
}
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jfif", ".heic"),
    *(".heif", ".hif", ".jpe", ".mpo", ".apng", ".jxl", ".jp2", ".ppm", ".pgm", ".pbm"),
)
CODECS = {
    "WebP": "a Pillow with libwebp: pip install --upgrade --force-reinstall pillow",
    "AVIF": "Pillow 11.3 or later with libavif: pip install --upgrade --force-reinstall pillow",
    "HEIC": "pillow-heif, which is the extra `heic`: pip install pillow-heif",
    "JPEG XL": "a plugin for Pillow: pip install pillow-jxl-plugin",
}

_readers_lock = threading.Lock()
_readers_settings: list[tuple[Any, ...]] = []  # Pillow's settings as they were, once for each running reader


class SideError(OSError):
    """A picture is too long or too high."""


def format_of(header: bytes) -> str | None:
    return next((name for name, pattern in SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), None)


def check_sides(image: Image.Image, name: str = "The image") -> None:
    if max(image.size) > MAX_SIDE:
        raise SideError(f"{name} is {image.width:,}x{image.height:,}, and the limit on a side is {MAX_SIDE:,} pixels.")


def _open(file: IO[bytes], name: str, kind: str | None) -> Image.Image:
    has_raw_name = kind in ("TIFF", None) and name.lower().endswith(RAW_SUFFIXES)
    is_raw = kind == "raw" or has_raw_name or (kind == "TIFF" and is_raw_tiff(file))
    file.seek(0)
    return RawImageFile(file) if is_raw else Image.open(file)


def _has_codec(kind: str) -> bool:
    """Loads a format's plugin on first need."""
    try:
        if kind == "HEIC":
            import pillow_heif

            pillow_heif.register_heif_opener()
        elif kind == "JPEG XL":
            import pillow_jxl  # noqa: F401
    except ImportError:
        return False
    return kind not in ("WebP", "AVIF") or kind.lower() in features.get_supported_modules()


@contextmanager
def _our_settings() -> Iterator[None]:
    """Pillow's settings are for the whole process. They are widened to ours while any thread reads."""
    with _readers_lock:
        current = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, TiffImagePlugin.OPEN_INFO
        _readers_settings.append(theirs := _readers_settings[0] if _readers_settings else current)
        pixels, metadata, tiffs = theirs
        Image.MAX_IMAGE_PIXELS = None if pixels is None else max(pixels, MAX_PIXELS)
        PngImagePlugin.MAX_TEXT_CHUNK = max(metadata, MAX_METADATA_BYTES)
        TiffImagePlugin.OPEN_INFO = DEEP_GREY_TIFFS | tiffs
    try:
        yield
    finally:
        with _readers_lock:
            _readers_settings.pop()
            if not _readers_settings:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, TiffImagePlugin.OPEN_INFO = theirs


@contextmanager
def open_picture(file: IO[bytes], name: str) -> Iterator[Image.Image]:
    """The first frame as it is stored, not yet decoded. A failure to decode it in the block is an `OSError` too."""
    header = file.read(HEADER_BYTES)
    file.seek(0)
    if (kind := format_of(header)) in CODECS and not _has_codec(kind):
        raise UnidentifiedImageError(f"{name} is {kind}, which needs {CODECS[kind]}")
    with _our_settings():
        try:
            image = _open(file, name, kind)
            if image.format == "EPS":  # Pillow would have Ghostscript run it
                raise UnidentifiedImageError
            check_sides(image, name)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if kind == "JPEG" and not ImageFile.LOAD_TRUNCATED_IMAGES:
                supply_end_marker(image, file)
            yield image
        except SideError:
            raise
        except RawFileError as error:
            raise UnidentifiedImageError(f"{name} is a camera's raw file that {error}") from error
        except UnidentifiedImageError as error:
            cause = f"is a damaged or unusual {kind} file" if kind else "is not a picture" if header else "is empty"
            raise UnidentifiedImageError(f"{name} {cause}.") from error
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise OSError(f"{name} has more pixels than the limit of {MAX_PIXELS // 10**6} million.") from error
        except Exception as error:  # Pillow's decoders raise many unrelated types
            if "MAX_TEXT" in str(error):
                raise OSError(f"{name} has more metadata than the limit of {MAX_METADATA_BYTES >> 20} MB.") from error
            raise OSError(f"{name} can't be decoded: {str(error).strip() or type(error).__name__}") from error
