"""Who wrote a text in a photo's metadata: we, a camera or a program, or a person."""

import hashlib
import re
from collections.abc import Iterable

from .xmp import Xmp

# A digest of each text that we wrote. A text that was edited since has none, and so is the user's.
WRITTEN = "grit:Written"

MAKERS = (
    "agfaphoto|apple|benq|canon|casio|dji|epson|fujifilm|gopro|hasselblad|hp|huawei|jvc|kodak|konica|kyocera|leica|lg"
    "|minolta|motorola|moultrie|nikon|nokia|olympus|oneplus|oppo|panasonic|pentax|polaroid|ricoh|samsung|sanyo|sigma"
    "|sony|toshiba|vivitar|xiaomi"
)
NAMES_A_MAKER = re.compile(rf"\b({MAKERS})\b", re.IGNORECASE)
# The modes that Huawei's and Honor's phones write, in lower case.
PHONE_MODES = "dav|sdr|hdr|rhdr|mde|cof|edf|btr|bty|fbt|rpt|ptr|nor|oznor|ozedf|dig|qrf|rbt|smacap_Bright"
CAMERAS_TEXT = re.compile(
    rf"(({MAKERS}) |(?-i:[A-Z]+ (?=DIGITAL)))*(digital (still ?|game )?camera|camera pictures|dsc|csc|exif jpeg)"
    rf"|(?-i:({PHONE_MODES})(_\w+)?|Back Camera|Front Camera|My beautiful picture)|maker:.*,date:.*,ver:.*"
    r"|<[^<>]*(samsung|digimax|kenox)[^<>]*>|(vluu|kenox|digimax) .*/ ?samsung .*|dcim[\\/]\S*|exif.jpeg.\w+"
    r"|(img|dsc[nf]?|pict|dji|gopr)_?\d{4,}(\.\w+)?|default|binary comment|user comments?|screenshot|[?\ufffd]+"
    r"|created with (the )?gimp|processed with vsco(cam)?( with \S+ preset)?|lead technologies inc\. v[\d.]+",
    re.IGNORECASE,
)
FILLERS = {"digital", "still", "camera", "image", "picture", "corporation", "corp", "co", "ltd", "inc"}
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
