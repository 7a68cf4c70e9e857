"""The blocks of metadata inside a photo, through Pillow.

Exiv2 reads raw files, which Pillow can't. It is under the GPL, so only the extra `raw` installs it.
"""

import io
import mmap
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image, IptcImagePlugin, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD, Base

from ...model.pictures.files import open_picture
from ...model.pictures.raw import RawImageFile
from ..finding import is_raw

PNG_SIGNATURE_BYTES = 8
PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
XMP_IS_UNREAD = ("GIF", "JPEG2000", "PSD")  # by Pillow
XMP_START, XMP_END = b"<x:xmpmeta", b"</x:xmpmeta>"
PHOTOSHOP_IPTC = 0x0404
EXIV2_GROUPS = ("Image", "Photo", "GPSInfo")
LARGEST_EXIF_VALUE = 8000  # all of them must fit in one segment of a JPEG
# What Pillow raises for a damaged block. No photo manager shows that either.
DAMAGE = (SyntaxError, ValueError, OSError, TypeError, struct.error)


class Blocks(NamedTuple):
    xmp: bytes
    exif: dict[int, Any]
    gps: dict[int, Any]
    iptc: dict[tuple[int, int], Any]
    info: dict[Any, Any]  # Pillow's, with a JPEG's comment and a PNG's texts


def read_blocks(name: str) -> Blocks:
    with Path(name).open("rb") as file:
        if not is_raw(name):
            with open_picture(file, name) as image:
                if not isinstance(image, RawImageFile):
                    return _blocks_of(image, file)
        return _raw_blocks(file)


def _blocks_of(image: Any, file: IO[bytes]) -> Blocks:
    if image.format == "PNG":
        _add_late_chunks(image, file)
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or _raw_profile(image, "xmp")
    if not xmp and image.format in XMP_IS_UNREAD:
        xmp = _scanned_xmp(file)
    blocks = Blocks(xmp.encode() if isinstance(xmp, str) else bytes(xmp), {}, {}, {}, image.info)
    with suppress(*DAMAGE):
        exif = Image.Image.getexif(image)  # a PNG's own method would decode the picture
        blocks.exif.update(exif)
        blocks.exif.update(exif.get_ifd(IFD.Exif))
        blocks.gps.update(exif.get_ifd(IFD.GPSInfo))
    with suppress(*DAMAGE):
        blocks.iptc.update(IptcImagePlugin.getiptcinfo(_png_iptc(image) or image) or {})
    return blocks


def _scanned_xmp(file: IO[bytes]) -> bytes:
    """XMP is stored as plain text, so that it can be found without knowing the format."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(XMP_START)
        end = content.find(XMP_END, max(start, 0))
        return content[start:end] + XMP_END if 0 <= start < end else b""


def _add_late_chunks(image: Image.Image, file: IO[bytes]) -> None:
    """Pillow reads what follows the pixels only when it decodes them, which takes a hundred times as long."""
    file.seek(PNG_SIGNATURE_BYTES)
    with PngImagePlugin.PngStream(file) as chunks, suppress(*DAMAGE):
        while (chunk := chunks.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in PNG_METADATA:
                chunks.call(kind, start, length)
            file.seek(start + length + 4)  # past its checksum
    image.info.update(chunks.im_info)


def _raw_profile(image: Image.Image, kind: str) -> bytes:
    """A block as ImageMagick, GIMP and ExifTool store it in a PNG: three lines, and then its bytes in hex."""
    with suppress(ValueError):
        return bytes.fromhex("".join(image.info.get(f"Raw profile type {kind}", "").split("\n")[3:]))
    return b""


def _png_iptc(image: Image.Image) -> Any:
    """Pillow reads IPTC only from a JPEG or a TIFF, so a PNG's is handed over as a JPEG's."""
    if not (found := re.search(rb"\x1c[\x01\x02].*", _raw_profile(image, "iptc"), re.DOTALL)):
        return None
    carrier = JpegImagePlugin.JpegImageFile(io.BytesIO(_blank_jpeg()))
    carrier.info["photoshop"] = {PHOTOSHOP_IPTC: found[0]}
    return carrier


def _blank_jpeg() -> bytes:
    Image.new("L", (1, 1)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def _raw_blocks(file: IO[bytes]) -> Blocks:
    """Exiv2 copies the EXIF and IPTC into a blank JPEG, so that they are then read like any other picture's."""
    import exiv2

    exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)
    try:
        raw = exiv2.ImageFactory.open(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        raw.readMetadata()
        carrier = exiv2.ImageFactory.open(bytearray(_blank_jpeg()))
        for tag in raw.exifData():
            if tag.groupName() in EXIV2_GROUPS and tag.size() <= LARGEST_EXIF_VALUE and tag.tag() != Base.MakerNote:
                carrier.exifData().add(tag)
        carrier.setIptcData(raw.iptcData())
        carrier.writeMetadata()
        content, xmp = io.BytesIO(carrier.data()), raw.xmpPacket()
    except (exiv2.Exiv2Error, ValueError):  # then darktable and digiKam, which use Exiv2 too, show none
        return Blocks(b"", {}, {}, {}, {})
    return _blocks_of(Image.open(content), content)._replace(xmp=xmp.encode(errors="surrogateescape"))
