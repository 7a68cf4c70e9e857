"""Sidecars, also as the real exiftool and exiv2 write and read them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from transformers_grit.library.finding import Item
from transformers_grit.library.outputs import SIDECARS, RowRefusedError
from transformers_grit.library.worklist import Worklist

AWKWARD = 'Zoë\'s <b>"犬"</b> & ]]> &amp; 🐕'
SIDECAR = Path("a.jpg.xmp")
PACKET = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:1" xmlns:purl="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmp:Label="two&#10;lines" {}><!-- a note -->{}</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def caption(text="a dog", things=("dog",), names=("a.jpg",), kind="xmp", overwrite=False):
    """Returns how many photos were done before."""
    worklist = Worklist()
    for name in names:
        Path(name).write_text("a photo")
    worklist.add(map(Item, names), by_name=True)
    with SIDECARS[kind](overwrite, review=None) as output:
        output.resume(worklist)
        for item in worklist:
            output.write({"image": item.name, "caption": text, "things": things})
    return worklist.counts()[1]


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"there is no {program} on PATH")
    return subprocess.run([program, *arguments], capture_output=True, check=True, encoding="utf-8").stdout


def exiftool_reads():
    [tags] = json.loads(run("exiftool", "-json", "-struct", "-XMP:all", "-Warning", SIDECAR))
    return {name: value for name, value in tags.items() if name != "SourceFile"}


def exiv2_reads():
    return dict(re.findall(r"^(Xmp\S+) +(.*)", run("exiv2", "-PXkv", SIDECAR), re.MULTILINE))


def test_both_programs_read_a_new_sidecar_and_text_stays_text():
    caption(AWKWARD, ["dog", "<&>", "Dog"])
    assert exiftool_reads() == {"Description": AWKWARD, "AltTextAccessibility": AWKWARD, "Subject": ["dog", "<&>"]}
    assert exiv2_reads() == {
        "Xmp.dc.description": f'lang="x-default" {AWKWARD}',
        "Xmp.dc.subject": "dog, <&>",
        "Xmp.iptc.AltTextAccessibility": f'lang="x-default" {AWKWARD}',
    }
    run("exiftool", "-XMP:Rating=3", SIDECAR)
    assert (exiftool_reads()["Description"], caption()) == (AWKWARD, 1)


@pytest.mark.parametrize("style", [[], ["-api", "Compact=Shorthand"]])
def test_what_exiftool_wrote_stays(style):
    face = "-RegionInfo={RegionList=[{Name=Anna,Type=Face,Description=Her face,Area={X=0.5,Y=0.5,W=0.1,H=0.1}}]}"
    tags = ["-XMP:Rating=4", "-XMP-crs:Exposure2012=+0.5", "-Subject=Holiday", "-Subject=Dog", "-Title-de=Hund", face]
    run("exiftool", *style, *tags, "-AltTextAccessibility=Mine", "-o", SIDECAR)
    before = exiftool_reads()
    caption(things=["dog", "grass"])
    assert exiftool_reads() == before | {"Description": "a dog", "Subject": ["Holiday", "Dog", "grass"]}


def test_what_exiv2_wrote_stays_and_overwrite_replaces_only_the_default_language():
    SIDECAR.write_text(PACKET.format("", ""), encoding="utf-8")
    texts = ["lang=x-default Mine", "lang=en-US Mine", "lang=de-DE Meins"]
    run("exiv2", *(f"-Mset Xmp.dc.description {text}" for text in texts), "-Mset Xmp.xmp.Rating 5", SIDECAR)
    content, before = SIDECAR.read_bytes(), exiftool_reads()
    assert (caption(), SIDECAR.read_bytes()) == (1, content)
    SIDECAR.chmod(0o660)
    caption(overwrite=True)
    new = dict.fromkeys(["Description", "Description-en-US", "AltTextAccessibility"], "a dog")
    assert exiftool_reads() == before | new | {"Subject": ["dog"]}
    assert (before["Description-de-DE"], SIDECAR.stat().st_mode & 0o777) == ("Meins", 0o660)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("attribute", "element", "is_described"),
    [
        ('purl:description="Mine" purl:subject="cat"', "", True),
        ("", "<purl:description>Mine</purl:description><purl:subject>cat</purl:subject>", True),
        ('purl:description=" "', "<purl:subject><rdf:Seq><rdf:li>cat</rdf:li></rdf:Seq></purl:subject>", False),
        ('purl:subject="cat"', "<purl:description><rdf:Alt><rdf:li/></rdf:Alt></purl:description>", False),
    ],
)
def test_other_ways_to_write_a_property(attribute, element, is_described, encoding):
    SIDECAR.write_text(PACKET.format(attribute, element), encoding=encoding)
    assert caption() == is_described
    caption(overwrite=True)
    kept = ["<?xpacket begin", "<!-- a note -->", "two&#10;lines", '<?xpacket end="w"?>']
    assert all(part in SIDECAR.read_text(encoding="utf-8") for part in kept)
    tags = exiv2_reads()
    assert (tags["Xmp.dc.description"], tags["Xmp.dc.subject"]) == ('lang="x-default" a dog', "cat, dog")


@pytest.mark.parametrize("content", ["", "notes", PACKET[:200], "<svg/>", f"<!DOCTYPE x []>{PACKET.format('', '')}"])
def test_what_is_no_xmp_is_named_and_left(content):
    SIDECAR.write_text(content, encoding="utf-8")
    with pytest.raises(RowRefusedError, match=r"a\.jpg\.xmp is left as it is"):
        caption(overwrite=True)
    assert SIDECAR.read_text(encoding="utf-8") == content


def test_a_refused_row_leaves_no_file_and_changes_none():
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


def test_lightrooms_names_tell_namesakes_apart():
    Path("c.XMP").write_text(PACKET.format("", ""), encoding="utf-8")
    caption(names=["a.jpg", "b.jpg", "b.png", "c.jpg"], kind="xmp-lightroom")
    described = {path.name for path in Path().iterdir() if b"a dog" in path.read_bytes()}
    assert described == {"a.xmp", "b.jpg.xmp", "b.png.xmp", "c.XMP"}
