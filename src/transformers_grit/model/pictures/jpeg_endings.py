"""Reads a JPEG that lacks only its end marker. Pillow's own switch would also pass one that lacks pixels."""

import io
import re
import zlib
from typing import IO, Any

from PIL import Image

END_MARKER = b"\xff\xd9"
# The decoder reads a few bytes ahead. If what it finds there changes no pixel, the file had them all.
FILLERS = (b"\x00" * 16, b"\xfe" * 16, b"\xa5" * 16)
PROGRESSIVE_FRAME = b"\xff\xc2\x00"
SCAN_HEADER = re.compile(rb"\xff\xda\x00.([\x01-\x04])", re.DOTALL)
COEFFICIENTS = 64


def _has_every_scan(content: bytes, channels: int) -> bool:
    """Whether the scans of a progressive JPEG bring the last bit of each coefficient."""
    finished = 0
    for scan in SCAN_HEADER.finditer(content, content.rfind(PROGRESSIVE_FRAME)):
        count = ord(scan[1])
        first, last, bits = content[scan.end() + 2 * count :][:3].ljust(3, b"\xff")
        finished += count * (last - first + 1) * (bits & 0xF == 0)
    return finished == COEFFICIENTS * channels


def _has_every_pixel(content: bytes, is_progressive: bool, channels: int) -> bool:
    if is_progressive and not _has_every_scan(content, channels):
        return False
    ending = END_MARKER if is_progressive else b""  # at the marker, a decoder makes up the rows that it lacks
    try:
        return len({zlib.crc32(Image.open(io.BytesIO(content + each + ending)).tobytes()) for each in FILLERS}) == 1
    except OSError:
        return False


def supply_end_marker(image: Any, file: IO[bytes]) -> None:
    """Give an opened JPEG its marker if decoding runs out of bytes with no pixel missing."""
    is_progressive, channels, has_run_out = "progressive" in image.info, len(image.getbands()), False

    def read(size: int) -> bytes:
        nonlocal has_run_out
        if (data := file.read(size)) or has_run_out:
            return data
        has_run_out = True
        file.seek(0)
        content = file.read()
        if not _has_every_pixel(content.removesuffix(END_MARKER[:1]), is_progressive, channels):
            return b""
        return END_MARKER  # any number of 0xff may come before a marker

    image.load_read = read
