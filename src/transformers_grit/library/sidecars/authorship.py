"""Who wrote a text in a photo's metadata: we, a camera or a program, or a person."""

import hashlib
import re
from collections.abc import Iterable

from .xmp import Xmp

# A digest of each text that we wrote. A text that was edited since has none, and so is the user's.
WRITTEN = "grit:Written"

MAKERS = (
    "agfaphoto|apple|canon|casio|dji|fujifilm|gopro|hp|huawei|kodak|konica|leica|lg|minolta|moultrie|nikon|olympus"
    "|panasonic|pentax|ricoh|samsung|sanyo|sigma|sony|vivitar"
)
NAMES_A_MAKER = re.compile(rf"\b({MAKERS})\b", re.IGNORECASE)
CAMERAS_TEXT = re.compile(
    rf"(({MAKERS}) )*(digital (still |game )?camera|camera pictures|dsc)|<[^<>]*samsung[^<>]*>|dcim[\\/]\S*"
    r"|exif.jpeg.\w+|default|binary comment|user comments?|screenshot|created with (the )?gimp|[?\ufffd]+",
    re.IGNORECASE,
)
FILLERS = {"digital", "still", "camera", "image", "picture"}
# Programs leave their name or their settings in a file's comment.
PROGRAMS_TEXT = re.compile(
    r"^(creator: |lav[cf]\d|applemark|lead technologies|intel\(r\)|acd systems|u-lead|handmade software|file source: "
    r"|(created|generated|optimi[sz]ed|compressed|processed|file written|cropped|edited|resized) (by|with) "
    r".*(\d\.\d|gimp|photoshop|imagemagick|ebay|ezgif|jpeg)|software: |[{<]|(?=\S*\d)[!-~]+$)"
    r"|([a-z] ?[:=] ?-?\d.{0,80}?){3}",
    re.IGNORECASE | re.DOTALL,
)


def is_boilerplate(text: str, camera: str = "") -> bool:
    """Whether a description is what cameras write when nobody did. `camera` is the photo's make and model."""
    if camera:
        words, cameras_words = (set(re.findall(r"\w+", each.casefold())) for each in (text, camera))
        if words & cameras_words and words <= cameras_words | FILLERS:
            return True
    return CAMERAS_TEXT.fullmatch(" ".join(text.split())) is not None


def is_programs_comment(text: str) -> bool:
    return PROGRAMS_TEXT.search(text[:1000]) is not None or not any(map(str.isalpha, text))


def digest(kind: str, text: str) -> str:
    """`kind` keeps a description apart from an alt text or a keyword that reads the same."""
    return hashlib.sha256(f"{kind} {text.strip()}".encode()).hexdigest()[:12]


def written_in(xmp: Xmp) -> set[str]:
    return {each for text in xmp.texts(WRITTEN) for each in text.split()}


def note_written(xmp: Xmp, digests: Iterable[str]) -> None:
    xmp.put(WRITTEN, " ".join(sorted(digests)))
