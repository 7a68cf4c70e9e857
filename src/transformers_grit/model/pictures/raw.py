"""Cameras' raw files, through rawpy. Most start like a TIFF, of which Pillow would read only a thumbnail."""

import io
import math
import struct
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, BinaryIO, cast

from PIL import Image, ImageFile
from PIL.ExifTags import Base

RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
# Canon's three formats, then Phase One, Fujifilm, Olympus, Panasonic, Minolta and Sigma.
RAW_SIGNATURE = (
    rb"II\*\x00....CR\x02|....ftypcrx |II....HEAPCCDR|"
    rb"II\*\x00....IIII|FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\x00|\x00MRM|FOVb"
)
SENSOR_DATA = (32803, 34892)  # TIFF's photometric interpretations "colour filter array" and "linear raw"
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, by LibRaw's `flip`
ENOUGH_PIXELS = 1000  # on the long side


class RawFileError(OSError):
    """Why a raw file can't be read."""


def is_raw_tiff(file: IO[bytes]) -> bool:
    tags = Image.Exif()
    try:
        tags.load_from_fp(file)
    except (struct.error, SyntaxError):  # a BigTIFF, or one whose damage Pillow will report
        return False
    return has_raw_tags(tags)


def has_raw_tags(tags: Mapping[int, Any]) -> bool:
    """Whether a TIFF's first directory is a DNG's, holds sensor data, or only leads to the picture."""
    is_front = Base.SubIFDs in tags and (tags.get(Base.NewSubfileType) == 1 or Base.ImageWidth not in tags)
    return is_front or Base.DNGVersion in tags or tags.get(Base.PhotometricInterpretation) in SENSOR_DATA


class RawImageFile(ImageFile.ImageFile):
    """Has the sensor's size until it is loaded, and then that of its largest preview or of its development."""

    format = "RAW"

    def _open(self) -> None:
        try:
            import rawpy
        except ImportError:
            raise RawFileError("needs rawpy, the extra `raw`: pip install rawpy") from None
        try:
            self._raw: Any = rawpy.imread(cast(BinaryIO, self.fp))
        except rawpy.LibRawError as error:
            raise RawFileError("is damaged, has only a thumbnail, or is of a camera that rawpy lacks.") from error
        self._error, self._reduce_to = rawpy.LibRawError, self._raw.sizes.width
        self._mode, self._size = "RGB", (self._raw.sizes.width, self._raw.sizes.height)
        self.getexif()[Base.Orientation] = ORIENTATIONS[self._raw.sizes.flip]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> None:
        self._reduce_to = max(size or self.size)

    def load(self) -> Any:
        if self._raw is not None:
            with self._raw:
                picture = self._preview() or self._developed()
            self._raw, self.im, self._size = None, picture.im, picture.size
            self.info["icc_profile"] = picture.info.get("icc_profile")
        return Image.Image.load(self)

    def _preview(self) -> Image.Image | None:
        """None if it is missing, broken or small, or if the camera has cropped or turned it."""
        try:
            data = self._raw.extract_thumb().data
            preview = Image.open(io.BytesIO(data)) if isinstance(data, bytes) else Image.fromarray(data)
            is_whole = math.isclose(preview.width / preview.height, self.width / self.height, rel_tol=0.05)
            if not is_whole or max(preview.size) < min(ENOUGH_PIXELS, max(self.size) // 2):
                return None
            preview.draft(None, (self._reduce_to, self._reduce_to))
            return preview.convert("RGB")
        except (self._error, OSError, TypeError, NotImplementedError):  # the last two: a kind of preview unknown
            return None

    def _developed(self) -> Image.Image:
        is_large = max(self.size) >= 2 * ENOUGH_PIXELS
        try:
            # OpenMP's workers end with this thread. Otherwise a process forked later would wait for them for ever.
            with ThreadPoolExecutor(1) as thread:
                work = thread.submit(self._raw.postprocess, use_camera_wb=True, half_size=is_large, user_flip=0)
            pixels = work.result()
        except self._error as error:
            raise RawFileError("has no large preview, and that rawpy can't develop.") from error
        return Image.fromarray(pixels.squeeze()).convert("RGB")
