"""What a photo holds, as the XMP that its sidecar starts from.

darktable and digiKam take a field that a sidecar lacks as deleted. So EXIF and IPTC fill in where the photo's XMP is
silent, by the Metadata Working Group's mapping.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from PIL.ExifTags import GPS, Base

from .authorship import is_boilerplate, is_programs_comment
from .embedded import Blocks, read_blocks
from .xmp import DESCRIPTION, EXIF_DESCRIPTION, KEYWORDS, LENIENT_PARSER, USER_COMMENT, Xmp, tag_of

# A property's sources, best first: an EXIF tag, an IPTC data set, or a PNG's text.
SOURCES: dict[str, tuple[Any, ...]] = {
    "dc:title": ((2, 5), Base.XPTitle, "Title"),
    "dc:creator": (Base.Artist, (2, 80), Base.XPAuthor, "Author"),
    "dc:rights": (Base.Copyright, (2, 116), "Copyright"),
    KEYWORDS: ((2, 25), Base.XPKeywords),
    "xmp:Rating": (Base.Rating,),
    "photoshop:Urgency": ((2, 10),),
    "photoshop:Category": ((2, 15),),
    "photoshop:SupplementalCategories": ((2, 20),),
    "photoshop:Instructions": ((2, 40),),
    "photoshop:AuthorsPosition": ((2, 85),),
    "photoshop:City": ((2, 90),),
    "Iptc4xmpCore:Location": ((2, 92),),
    "photoshop:State": ((2, 95),),
    "Iptc4xmpCore:CountryCode": ((2, 100),),
    "photoshop:Country": ((2, 101),),
    "photoshop:TransmissionReference": ((2, 103),),
    "photoshop:Headline": ((2, 105),),
    "photoshop:Credit": ((2, 110),),
    "photoshop:Source": ((2, 115),),
    "photoshop:CaptionWriter": ((2, 122),),
}
DESCRIPTION_SOURCES = (Base.ImageDescription, (2, 120), Base.XPComment, Base.XPSubject, "Description")
COMMENT_SOURCES = (Base.UserComment, "comment", "Comment")
SEMICOLON_LISTS = (Base.Artist, Base.XPAuthor, Base.XPKeywords)
WINDOWS_TAGS = (Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject)
# EXIF's time, its fraction of a second and its zone; and IPTC's day and time.
TAKEN = (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal, (2, 55), (2, 60))
DATES = {
    "exif:DateTimeOriginal": TAKEN,
    "photoshop:DateCreated": TAKEN,
    "xmp:CreateDate": (Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized, (2, 62), (2, 63)),
}
DATE = re.compile(
    r"((?!0000)\d{4})\D?((?!00)\d\d)\D?((?!00)\d\d)(?: (\d\d):?(\d\d):?(\d\d)(\.\d+)?\.?([+-]\d\d:?\d\d)?)?"
)
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
DARKTABLES_LABELS = ("darktable:colorlabels", "darktable:version_name")


class PhotoMetadata(NamedTuple):
    xmp: Xmp
    descriptions: list[str]  # from wherever they are, without a camera's or a program's
    camera: str
    has_exif_description: bool


def read_metadata(name: str) -> PhotoMetadata:
    blocks = read_blocks(name)
    xmp = _own_xmp(blocks)
    for target, texts in _mapped(blocks):
        if texts and not xmp.texts(target):
            xmp.put(target, *texts)

    camera = " ".join([*_texts(blocks, Base.Make), *_texts(blocks, Base.Model)])
    comments = [*xmp.texts(USER_COMMENT), *(text for source in COMMENT_SOURCES for text in _texts(blocks, source))]
    comments = [text for text in comments if not is_programs_comment(text) and not is_boilerplate(text, camera)]
    descriptions = [*xmp.texts(DESCRIPTION), *xmp.texts(EXIF_DESCRIPTION)]
    descriptions += [text for source in DESCRIPTION_SOURCES for text in _texts(blocks, source)]
    descriptions = [text for text in descriptions if not is_boilerplate(text, camera)] + comments
    xmp.remove(DESCRIPTION, lambda text: is_boilerplate(text, camera))
    for target, texts in ((DESCRIPTION, descriptions), (USER_COMMENT, comments)):
        if texts and not xmp.texts(target):
            xmp.put(target, texts[0])
    has_exif_description = bool(_texts(blocks, Base.ImageDescription) or xmp.texts(EXIF_DESCRIPTION))
    return PhotoMetadata(xmp, descriptions, camera, has_exif_description)


def _own_xmp(blocks: Blocks) -> Xmp:
    """Without what would change the picture if it stood in a sidecar."""
    xmp = Xmp()
    with suppress(ValueError):  # there is none, or none that a manager could show
        xmp.fill_from(Xmp(blocks.xmp, LENIENT_PARSER))
    # An exported picture lists the edits that are in its pixels already. They would be applied again.
    edits = [tag_of("darktable:"), *[tag_of("crs:")] * (xmp.texts("crs:AlreadyApplied") == ["True"])]
    kept = [tag_of(name) for name in DARKTABLES_LABELS]
    xmp.drop(lambda tag: tag.startswith(tuple(edits)) and tag not in kept)
    xmp.drop(tag_of("xmpNote:HasExtendedXMP").__eq__)
    if xmp.texts("tiff:Orientation") != _texts(blocks, Base.Orientation):  # a program that turned it left this behind
        xmp.drop(tag_of("tiff:Orientation").__eq__)
    return Xmp(xmp.to_bytes())  # what was read leniently must be well-formed now


def _mapped(blocks: Blocks) -> Iterator[tuple[str, list[str]]]:
    for target, sources in SOURCES.items():
        yield target, next(filter(None, (_texts(blocks, source) for source in sources)), [])
    # Immich takes the zone from where it takes the date, so a date goes with its zone and its place.
    for target, sources in DATES.items():
        time, fraction, zone, day, clock = ("".join(_texts(blocks, source)[:1]) for source in sources)
        yield target, _date(f"{time}.{fraction}{zone}") or _date(f"{day} {clock}")
    yield "exif:GPSLatitude", _degrees(blocks.gps.get(GPS.GPSLatitude), blocks.gps.get(GPS.GPSLatitudeRef))
    yield "exif:GPSLongitude", _degrees(blocks.gps.get(GPS.GPSLongitude), blocks.gps.get(GPS.GPSLongitudeRef))


def _date(text: str) -> list[str]:
    if not (found := DATE.match(text)):
        return []
    year, month, day, hour, minute, second, fraction, zone = found.groups("")
    time = hour and f"T{hour}:{minute}:{second}{fraction}{zone and f'{zone[:3]}:{zone[-2:]}'}"
    return [f"{year}-{month}-{day}{time}"]


def _degrees(parts: Any, side: Any) -> list[str]:
    """As XMP has them: whole degrees, minutes and the side."""
    try:
        whole, minutes = divmod(60 * float(parts[0]) + float(parts[1]) + float(parts[2]) / 60, 60)
        return [f"{int(whole)},{minutes:.8f}{side}"] if side in ("N", "S", "E", "W") else []
    except (TypeError, ValueError, IndexError):  # no position, or the 0/0 of a camera that had no fix
        return []


def _texts(blocks: Blocks, source: Any) -> list[str]:
    block: Any = blocks.info if isinstance(source, str) else blocks.iptc if isinstance(source, tuple) else blocks.exif
    if (value := block.get(source)) is None:
        return []
    texts = [_decoded(each, source) for each in (value if isinstance(value, list) else [value]) if each is not None]
    if source in SEMICOLON_LISTS:
        texts = [part for text in texts for part in text.split(";")]
    return [text for text in (NOT_IN_XML.sub("", text.replace("\0", " ")).strip() for text in texts) if text]


def _decoded(value: Any, source: Any) -> str:
    """These formats seldom say their encoding. As the Working Group advises, what is valid UTF-8 is taken as that."""
    if source in WINDOWS_TAGS and isinstance(value, bytes | tuple):
        return bytes(value).decode("utf-16-le", "replace")
    if source == Base.UserComment and isinstance(value, bytes):
        code, body = value[:8].rstrip(b"\0 "), value[8:]
        if code == b"UNICODE":  # in either byte order: the high bytes are the more alike
            return body.decode("utf-16-be" if len(set(body[::2])) < len(set(body[1::2])) else "utf-16-le", "replace")
        value = body if code in (b"ASCII", b"JIS", b"") else value
        if re.search(rb"[\x01-\x08\x0e-\x1a]", value):  # some phones keep binary data there
            return ""
    if type(value) is str and source != "comment":  # Pillow has read it as Latin-1
        value = value.encode("latin-1", "replace")
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", "replace")
