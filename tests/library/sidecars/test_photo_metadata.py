"""A new sidecar hides nothing that the photo holds."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo
from raw_files import dng

from transformers_grit.library.sidecars.xmp import ALT_TEXT, DESCRIPTION, EXIF_DESCRIPTION, NAMESPACES, Xmp, tag_of

PHOTOS = Path(__file__).with_name("photos")
PICTURE = Image.new("RGB", (64, 64), "green")
EXIF_AND_IPTC = [
    *("-EXIF:Artist=Zoë; Jan", "-EXIF:Copyright=© Zoë", "-EXIF:Rating=3", "-EXIF:OffsetTimeOriginal=+02:00"),
    *("-EXIF:DateTimeOriginal=2019:07:14 10:20:30", "-EXIF:GPSLatitude=48.5", "-EXIF:GPSLatitudeRef=S"),
    *("-IPTC:ObjectName=Fête", "-IPTC:Keywords=Park", "-IPTC:Keywords=Été", "-IPTC:City=Lyon"),
]


def save(name):
    Path(name).write_bytes(dng(PICTURE)) if name.endswith(".dng") else PICTURE.save(name)
    return name


def sidecar(photo="a.jpg"):
    return Xmp(Path(f"{photo}.xmp").read_bytes())


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.dng"])
def test_exif_and_iptc_fill_in_where_xmp_is_silent(name, program, write_sidecars):
    tags = [*EXIF_AND_IPTC, "-XMP:Rating=5", "-XMP:Label=Red", "-XMP:HierarchicalSubject=Places|Park"]
    program("exiftool", "-overwrite_original", *tags, save(name))
    content = Path(name).read_bytes()
    write_sidecars("xmp", "a dog", ["dog"])
    expected = {
        "dc:creator": ["Zoë", "Jan"],
        "dc:rights": ["© Zoë"],
        "dc:title": ["Fête"],
        "dc:subject": ["Park", "Été", "dog"],
        "digiKam:TagsList": ["Places/Park", "Été", "dog"],
        "xmp:Rating": ["5"],
        "xmp:Label": ["Red"],
        "photoshop:City": ["Lyon"],
        "exif:DateTimeOriginal": ["2019-07-14T10:20:30+02:00"],
        "exif:GPSLatitude": ["48,30.00000000S"],
    }
    assert {field: sidecar(name).texts(field) for field in expected} == expected
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        *(("a.jpg", tag) for tag in ["XMP:Description-de", "EXIF:ImageDescription", "IPTC:Caption-Abstract"]),
        *(("a.jpg", tag) for tag in ["EXIF:UserComment", "EXIF:XPComment", "Comment"]),
        *[("a.png", "PNG:Description"), ("a.webp", "XMP:Description"), ("a.dng", "EXIF:ImageDescription")],
        *((name, "XMP:Description") for name in ["a.gif", "a.jp2", "a.tif", "a.avif"]),
    ],
)
def test_a_persons_description_stays_and_the_alt_text_can_be_filled_alone(name, tag, program, write_sidecars):
    program("exiftool", "-overwrite_original", f"-{tag}=Zoë's first camera", save(name))
    assert write_sidecars("xmp", "a dog") == write_sidecars("xmp", "a dog", overwrite=True) == []
    assert [write_sidecars("xmp", "a dog", ["dog"], alt_text_only=True) for _ in range(2)] == [[name], []]
    fields = [sidecar(name).texts(field) for field in (DESCRIPTION, ALT_TEXT, "dc:subject")]
    assert fields == [["Zoë's first camera"], ["a dog"], []]


def test_a_description_after_a_pngs_pixels_is_seen(write_sidecars):
    (late := PngInfo()).add(b"tEXt", b"Description\0Mine")
    PICTURE.save("a.png", pnginfo=late)
    content = Path("a.png").read_bytes()
    start = content.index(b"tEXt") - 4
    chunk = content[start : start + 28]
    Path("a.png").write_bytes(content[:-12].replace(chunk, b"") + chunk + content[-12:])
    assert "Description" not in Image.open("a.png").info
    assert write_sidecars("xmp", "a dog") == []


@pytest.mark.parametrize(
    "text",
    [
        *("OLYMPUS DIGITAL CAMERA   ", "SONY DSC", "Acme", "Acme Z9", "DCIM\\100GOPRO", "GEDSC DIGITAL CAMERA"),
        *("SAMSUNG CSC", "<Digimax S600 / Kenox S600>", "VLUU L200  / Samsung L200", "dav", "sdr_vivid"),
        *("IMG_0042.JPG", "Processed with VSCO with a6 preset", "Maker:0x4c,Date:2017-8-23,Ver:4"),
    ],
)
def test_a_cameras_boilerplate_is_no_description(text, write_sidecars):
    exif = Image.Exif()
    exif.update({Base.ImageDescription: text, Base.Make: "ACME CORP.", Base.Model: "Z9"})
    exif.get_ifd(IFD.Exif)[Base.UserComment] = b"ASCII\0\0\0filter: 0; jpegRotation: 90; sceneMode: 13"
    PICTURE.save("a.jpg", exif=exif, comment="CREATOR: gd-jpeg v1.0 (using IJG JPEG v62), quality = 90")
    for caption in ("a dog", "a cat"):
        write_sidecars("xmp", caption, overwrite=True)
        assert sidecar().texts(DESCRIPTION) == sidecar().texts(EXIF_DESCRIPTION) == [caption]


@pytest.mark.parametrize("text", ["Dav", "My digital camera", "Jo's new Acme", "IMG_0042 is sharper"])
def test_words_that_are_like_boilerplate_are_a_description(text, write_sidecars):
    exif = Image.Exif()
    exif.update({Base.ImageDescription: text, Base.Make: "ACME CORP."})
    PICTURE.save("a.jpg", exif=exif)
    assert write_sidecars("xmp", "a dog") == []


def test_a_phones_binary_comment_is_no_description(write_sidecars):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif)[Base.UserComment] = b"\n\0\0\0JKJK'\x03\x12\xf8\x0f FAFA"
    PICTURE.save("a.jpg", exif=exif)
    assert write_sidecars("xmp", "a dog") == ["a.jpg"]


def test_an_exported_pictures_edits_and_stale_orientation_are_not_applied_again(write_sidecars):
    inside, exif = Xmp(), Image.Exif()
    for name in ["darktable:history_end", "crs:AlreadyApplied", "tiff:Orientation", "xmp:Label"]:
        inside.put(name, "True")
    exif[Base.Orientation] = 6
    PICTURE.save("a.jpg", xmp=inside.to_bytes() + bytes(3), exif=exif)
    write_sidecars("xmp", "a dog")
    assert sidecar().tags() & inside.tags() == {tag_of("xmp:Label")}
    assert NAMESPACES["darktable"] not in "".join(sidecar().tags())


def test_darktable_exports_the_same_before_and_after(program, write_sidecars):
    Path("before").mkdir()
    shutil.copy(PHOTOS / "rated.jpg", "before")
    program("exiftool", "-overwrite_original", *EXIF_AND_IPTC, "-IPTC:CodedCharacterSet=UTF8", save("before/iptc.jpg"))
    shutil.copytree("before", "after")
    write_sidecars("xmp", "a dog", ["dog"], sources=["after"])

    def exported(folder):
        settings = ["--configdir", "settings", "--cachedir", "cache", "--disable-opencl"]
        program(
            "darktable-cli", folder, f"{Path.cwd()}/out-{folder}/$(FILE_NAME)", "--out-ext", "jpg", "--core", *settings
        )
        fields = ["Rating", "Title", "Rights", "Subject", "HierarchicalSubject", "Description"]
        tags = [*(f"-XMP:{field}" for field in fields), "-EXIF:DateTimeOriginal"]
        rows = json.loads(program("exiftool", "-json", "-struct", *tags, f"out-{folder}"))
        return {Path(row.pop("SourceFile")).stem: row for row in rows}

    before, after = exported("before"), exported("after")
    assert [before["rated"][field] for field in ("Rating", "Title", "Rights")] == [5, "Field day", "CC0"]
    assert "Park" in before["rated"]["Subject"] and "Park" in before["iptc"]["Subject"]
    for name, fields in before.items():
        assert after[name].pop("Description") == "a dog"
        for field, value in fields.items():
            if isinstance(value, list):
                assert set(after[name][field]) == {*value, "dog"}, (name, field)
            else:
                assert after[name][field] == value, (name, field)
