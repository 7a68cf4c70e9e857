"""Sidecars, also as the real exiftool and exiv2 write and read them."""

import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from raw_files import dng

from transformers_grit.library.outputs import RowRefusedError
from transformers_grit.library.sidecars.xmp import ALT_TEXT, DESCRIPTION, KEYWORDS, Xmp

AWKWARD = 'Zoë\'s <b>"犬"</b> & ]]> &amp; 🐕'
SIDECAR = Path("a.jpg.xmp")
PACKET = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:1" xmlns:purl="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmp:Label="two&#10;lines" {}><!-- a note -->{}</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
RATED = PACKET.format('xmp:Rating="4"', "")
OF_RELEASE_0_1 = """<?xml version='1.0' encoding='UTF-8'?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" rdf:about="">
  <dc:description><rdf:Alt><rdf:li xml:lang="x-default">A sloth hangs.</rdf:li></rdf:Alt></dc:description>
  <dc:subject><rdf:Bag><rdf:li>sloth hangs</rdf:li><rdf:li>Zoo</rdf:li></rdf:Bag></dc:subject>
  </rdf:Description>
 <rdf:Description xmlns:Iptc4xmpCore="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/" rdf:about="">
  <Iptc4xmpCore:AltTextAccessibility><rdf:Alt><rdf:li xml:lang="x-default">A sloth hangs.</rdf:li></rdf:Alt></Iptc4xmpCore:AltTextAccessibility>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""  # noqa: E501


@pytest.fixture
def caption(write_sidecars):
    Image.new("RGB", (8, 8)).save("a.jpg")
    return lambda text="a dog", keywords=("dog",), kind="xmp", **flags: write_sidecars(kind, text, keywords, **flags)


@pytest.fixture
def exiftool_reads(program):
    def read():
        [tags] = json.loads(program("exiftool", "-json", "-struct", "-XMP:all", "-Warning", SIDECAR))
        return {name: value for name, value in tags.items() if name not in ("SourceFile", "Written")}

    return read


@pytest.fixture
def exiv2_reads(program):
    return lambda: dict(re.findall(r"^(Xmp\.(?!grit)\S+) +(.*)", program("exiv2", "-PXkv", SIDECAR), re.MULTILINE))


def texts(*names, path=SIDECAR):
    return [Xmp(Path(path).read_bytes()).texts(name) for name in names]


def sidecars():
    return {path.name for path in Path().iterdir() if path.suffix.lower() == ".xmp"}


def test_both_programs_read_a_new_sidecar_and_text_stays_text(caption, program, exiftool_reads, exiv2_reads):
    caption(AWKWARD, ["dog", "<&>", "Dog"])
    lists = dict.fromkeys(["Subject", "HierarchicalSubject", "TagsList"], ["dog", "<&>"])  # noqa: RUF024
    assert exiftool_reads() == {"Description": AWKWARD, "AltTextAccessibility": AWKWARD, **lists}
    assert exiv2_reads() == {
        **dict.fromkeys(["Xmp.dc.description", "Xmp.iptc.AltTextAccessibility"], f'lang="x-default" {AWKWARD}'),
        **dict.fromkeys(["Xmp.dc.subject", "Xmp.lr.hierarchicalSubject", "Xmp.digiKam.TagsList"], "dog, <&>"),
    }
    program("exiftool", "-XMP:Rating=3", "-overwrite_original", SIDECAR)
    program("exiv2", "-Mset Xmp.xmp.Label Red", SIDECAR)
    assert caption() == []
    caption("a cat", ["cat"], overwrite=True)  # what is ours is still known
    assert texts(DESCRIPTION, KEYWORDS, "xmp:Rating") == [["a cat"], ["cat"], ["3"]]


@pytest.mark.parametrize("style", [[], ["-api", "Compact=Shorthand"]])
def test_what_exiftool_wrote_stays_and_no_tree_is_flattened(style, caption, program, exiftool_reads):
    face = "-RegionInfo={RegionList=[{Name=Anna,Type=Face,Description=Her face,Area={X=0.5,Y=0.5,W=0.1,H=0.1}}]}"
    tags = ["-XMP:Rating=4", "-XMP-crs:Exposure2012=+0.5", "-Subject=Holiday", "-Subject=Dog", "-Title-de=Hund", face]
    program(
        "exiftool", *style, *tags, "-HierarchicalSubject=Pets/Toys|Dog", "-AltTextAccessibility=Mine", "-o", SIDECAR
    )
    before = exiftool_reads()
    for overwrite, keyword in [(False, "grass"), (True, "lawn")]:
        caption(keywords=["dog", keyword], overwrite=overwrite)
        assert exiftool_reads() == before | {
            "Description": "a dog",
            "Subject": ["Holiday", "Dog", keyword],
            "HierarchicalSubject": ["Pets/Toys|Dog", keyword],
            "TagsList": ["Pets|Toys/Dog", "Holiday", keyword],
        }


@pytest.mark.parametrize("edit", ["lang=x-default Mine", "lang=de-DE Ein Hund"])
def test_a_caption_that_was_edited_or_translated_is_the_users(edit, caption, program):
    caption()
    program("exiv2", f"-Mset Xmp.dc.description {edit}", SIDECAR)
    content = SIDECAR.read_bytes()
    assert (caption("a cat", overwrite=True), SIDECAR.read_bytes()) == ([], content)


def test_overwrite_replaces_our_keywords_but_not_one_that_the_user_has_filed(caption):
    caption(keywords=["dog", "AC/DC", "grass"])
    xmp = Xmp(SIDECAR.read_bytes())
    xmp.put("digiKam:TagsList", "Pets/dog", "AC|DC", "grass", "Holiday")
    xmp.add(KEYWORDS, ["Holiday"])
    SIDECAR.write_bytes(xmp.to_bytes())
    for _ in range(2):
        caption("a cat", ["cat"], overwrite=True)
        assert texts(KEYWORDS, "digiKam:TagsList") == [["dog", "Holiday", "cat"], ["Pets/dog", "Holiday", "cat"]]
    assert texts(DESCRIPTION, ALT_TEXT) == [["a cat"]] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("attribute", "element", "is_described"),
    [
        ('purl:description="Mine" purl:subject="cat"', "", True),
        ("", "<purl:description>My first digital camera</purl:description><purl:subject>cat</purl:subject>", True),
        ('purl:description=" "', "<purl:subject><rdf:Seq><rdf:li>cat</rdf:li></rdf:Seq></purl:subject>", False),
        ('purl:subject="cat"', "<purl:description><rdf:Alt><rdf:li/></rdf:Alt></purl:description>", False),
        ('purl:subject="cat" purl:description="OLYMPUS DIGITAL CAMERA         "', "", False),
    ],
)
def test_other_ways_to_write_a_property(attribute, element, is_described, encoding, caption, exiv2_reads):
    SIDECAR.write_text(PACKET.format(attribute, element), encoding=encoding)
    if is_described:
        assert caption() == caption(overwrite=True) == []
        return
    caption()
    kept = ["<?xpacket begin", "<!-- a note -->", "two&#10;lines", '<?xpacket end="w"?>']
    assert all(part in SIDECAR.read_text(encoding="utf-8") for part in kept)
    tags = exiv2_reads()
    assert (tags["Xmp.dc.description"], tags["Xmp.dc.subject"]) == ('lang="x-default" a dog', "cat, dog")


@pytest.mark.parametrize("kind", ["xmp", "xmp-lightroom"])
@pytest.mark.parametrize("name", ["a.xmp", "a.XMP", "a.jpg.xmp", "A.JPG.Xmp"])
def test_the_sidecar_that_exists_is_the_one_updated(caption, kind, name):
    Path(name).write_text(RATED, encoding="utf-8")
    caption(kind=kind)
    assert (sidecars(), texts(DESCRIPTION, "xmp:Rating", path=name)) == ({name}, [["a dog"], ["4"]])


def test_a_description_in_the_second_sidecar_counts_too(caption):
    SIDECAR.write_text(RATED, encoding="utf-8")
    Path("a.xmp").write_text(PACKET.format('purl:description="Mine"', ""), encoding="utf-8")
    assert caption() == []


def test_namesakes_get_their_own_sidecars_which_start_from_the_one_that_they_hide(caption):
    Path("a.xmp").write_text(RATED, encoding="utf-8")
    caption(kind="xmp-lightroom")
    Image.new("RGB", (8, 8)).save("a.png")
    caption("a cat", ["cat"], kind="xmp-lightroom", sources=["a.png"])
    assert texts(DESCRIPTION, KEYWORDS, "xmp:Rating", path="a.png.xmp") == [["a cat"], ["cat"], ["4"]]
    assert texts(DESCRIPTION, path="a.xmp") == [["a dog"]]


@pytest.mark.parametrize(("kind", "names"), [("xmp", {"a.DNG.xmp", "a.jpg.xmp"}), ("xmp-lightroom", {"a.xmp"})])
def test_a_raw_file_and_its_jpeg_share_a_caption(caption, kind, names):
    Path("a.DNG").write_bytes(dng(Image.new("RGB", (32, 32))))
    assert (caption(kind=kind), caption(kind=kind), sidecars()) == (["a.jpg"], [], names)
    assert all(texts(DESCRIPTION, path=name) == [["a dog"]] for name in names)


@pytest.mark.parametrize("content", [b"", b"\n", bytes(100)])
def test_a_blank_sidecar_is_none(caption, content):
    SIDECAR.write_bytes(content)
    caption()
    assert texts(DESCRIPTION) == [["a dog"]]


@pytest.mark.parametrize(
    "packet", [PACKET.format('xmp:Nickname="{}"', ""), PACKET.format("", "<xmp:Nickname>{}</xmp:Nickname>")]
)
def test_a_sidecar_of_12_megabytes_is_read(caption, packet):
    SIDECAR.write_text(packet.format(history := "0f" * 6_000_000), encoding="utf-8")
    caption()
    assert texts(DESCRIPTION, "xmp:Nickname") == [["a dog"], [history]]


def test_a_releases_sidecar_stays_and_overwrite_makes_it_anew(caption):
    Path("a.jpg").write_bytes((Path(__file__).with_name("photos") / "rated.jpg").read_bytes())
    SIDECAR.write_text(OF_RELEASE_0_1)
    assert caption() == []
    caption(overwrite=True)
    assert texts(DESCRIPTION, KEYWORDS, "xmp:Rating") == [["a dog"], ["Zoo", "Park", "dog"], ["5"]]

    Path("a.jpg").write_bytes((Path(__file__).with_name("photos") / "described.jpg").read_bytes())
    SIDECAR.write_text(OF_RELEASE_0_1)
    caption(overwrite=True)
    assert texts(DESCRIPTION) == [["Setting up the tripod before the race"]]
    SIDECAR.write_text(OF_RELEASE_0_1.replace("A sloth", "Flash", 1))
    assert caption(overwrite=True) == []


def test_owner_and_mode_stay_and_a_new_sidecar_follows_its_photo(caption):
    def access(path):
        return Path(path).stat().st_uid, Path(path).stat().st_gid, Path(path).stat().st_mode & 0o777

    owner = (1234, 5678) if os.geteuid() == 0 else (-1, -1)
    os.chown("a.jpg", *owner)
    Path("a.jpg").chmod(0o600)
    caption()
    assert access(SIDECAR) == access("a.jpg")
    os.chown(SIDECAR, *owner[::-1])
    SIDECAR.chmod(0o666)
    before = access(SIDECAR)
    assert (caption(overwrite=True), access(SIDECAR)) == (["a.jpg"], before)


@pytest.mark.parametrize("content", ["notes", PACKET[:200], "<svg/>", f"<!DOCTYPE x []>{PACKET.format('', '')}"])
def test_what_is_no_xmp_is_named_and_left(content, caption):
    SIDECAR.write_text(content, encoding="utf-8")
    with pytest.raises(RowRefusedError, match=r"a\.jpg\.xmp is left as it is"):
        caption(overwrite=True)
    assert SIDECAR.read_text(encoding="utf-8") == content


def test_a_refused_row_leaves_no_file_and_changes_none(caption):
    with pytest.raises(RowRefusedError, match="XML"):
        caption("a \x07 bell")
    assert [path.name for path in Path().iterdir()] == ["a.jpg"]
    os.mkfifo(SIDECAR)
    with pytest.raises(RowRefusedError, match="not a file"):
        caption()
    SIDECAR.unlink()
    caption()
    SIDECAR.chmod(0o444)
    with pytest.raises(RowRefusedError, match="read-only"):
        caption(overwrite=True)
