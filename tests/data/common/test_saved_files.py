"""A file as people really save it reads like a clean one, or fails with its cause."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from transformers_grit.data import load_split
from transformers_grit.data.common.annotations import read_rows
from transformers_grit.data.common.columns import ColumnNames
from transformers_grit.data.common.text import TextFile

CLEAN = 'image,caption\na.jpg,"Un café, près de l’église"\nb.jpg,NA\na.jpg,007\n'
EXPECTED = {"a.jpg": ["Un café, près de l’église", "007"], "b.jpg": ["NA"]}
ROWS = [{"image": "a.jpg", "caption": EXPECTED["a.jpg"]}, {"image": "b.jpg", "caption": "NA"}]
LINES = "\n".join(json.dumps(row) for row in ROWS)

FORMS = {
    "clean.csv": CLEAN,
    "byte-order-mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-le"),
    "windows.csv": CLEAN.encode("cp1252"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\nimage;caption\na.jpg;Un café, près de l’église\nb.jpg;NA\na.jpg;007\n",
    "tabs.txt": "image\tcaption\na.jpg\tUn café, près de l’église\nb.jpg\tNA\na.jpg\t007\n".encode("utf-16"),
    "header-case.csv": CLEAN.replace("image,caption", " File Name , CAPTION "),
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "title.csv": "Holiday photos, 2024\n\n" + CLEAN,
    "no-header.csv": CLEAN.removeprefix("image,caption\n"),
    "title-and-no-header.csv": CLEAN.replace("image,caption", "Holiday photos"),
    "german.csv": CLEAN.replace("image,caption", "Bild,Beschreibung"),
    "unquoted.csv": CLEAN.replace('"', ""),
    "spaces.csv": CLEAN.replace(".jpg,", ".jpg , ").replace("\n", " \n"),
    "empty-columns.csv": CLEAN.replace("\n", ",,\n"),
    "notes.csv": 'image,caption,\na.jpg,"Un café, près de l’église",check\nb.jpg,NA,and this\na.jpg,007,\n',
    "notes-and-commas.csv": "image,caption,\na.jpg,Un café, près de l’église,check\nb.jpg,NA,\na.jpg,007,\n",
    "note-after-quotes.csv": CLEAN.replace('église"', 'église",check this one'),
    "note-after-a-space.csv": CLEAN.replace('église"', 'église", check this one'),
    "note-after-a-tab.tsv": "image\tcaption\na.jpg\tUn café, près de l’église\tcheck\nb.jpg\tNA\na.jpg\t007\n",
    "long-cell.csv": CLEAN.replace("caption", "caption,thumbnail").replace("NA", "NA," + "x" * 140_000),
    "joined.csv": CLEAN.replace("b.jpg", "\ufeffimage,caption\nb.jpg"),
    "line-break.csv": CLEAN.replace(", près", ",\nprès"),
    "wide.csv": 'image,caption 1,caption 2\na.jpg,"Un café, près de l’église",007\nb.jpg,NA,\n',
    "same-names.csv": 'image,caption,caption\na.jpg,"Un café, près de l’église",007\nb.jpg,NA,\n',
    "second-numbered.csv": 'image,caption,caption.1\na.jpg,"Un café, près de l’église",007\nb.jpg,NA,\n',
    "second-text.csv": 'image,text,text_2\na.jpg,"Un café, près de l’église",007\nb.jpg,NA,\n',
    "pandas.csv": ",image,captions\n0,a.jpg,\"['Un café, près de l’église', '007']\"\n1,b.jpg,['NA']\n",
    "numpy.csv": "image,captions\na.jpg,\"['Un café, près de l’église'\n '007']\"\nb.jpg,['NA']\n",
    "lines.jsonl": (LINES + "\n\n").encode("utf-8-sig"),
    "lines.json": LINES,
    "lines.txt": LINES,
    "list.jsonl": ROWS,
    "half-emoji.jsonl": LINES.replace("NA", "NA\\ud83d"),
    "flickr.txt": "a.jpg#0\tUn café, près de l’église\nb.jpg#0 NA\na.jpg#1\t007\n",
    "flickr-note.txt": "a.jpg#0\tUn café, près de l’église\tcheck\nb.jpg#0\tNA\na.jpg#1\t007\n",
    "flickr-saved-again.csv": 'a.jpg#0,"Un café, près de l’église"\n"b.jpg#0","NA"\na.jpg#1,007\n',
    "list.json": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "exported.json": [row | {"image": {"bytes": None, "path": row["image"]}} for row in ROWS],
    "wrapped.json": {"version": 1, "data": ROWS},
    "mapping.json": EXPECTED,
    "mapping-to-records.json": {name: {"captions": texts, "size": [8, 6]} for name, texts in EXPECTED.items()},
}


@pytest.mark.parametrize("name", FORMS)
def test_reads_like_the_clean_file(write, captions_by_id, name):
    assert captions_by_id(load_split(write(name, FORMS[name]), "train")) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1251", "Собака бежит по зелёной траве возле старого дома"),
        ("cp932", "犬が緑の芝生の上を走っています"),
        ("cp1252", "Ein großer Hund läuft über die Straße"),
        ("cp1252", "A dog’s ball costs 5 €"),
    ],
)
def test_code_page_is_detected_and_shown(write, caplog, encoding, caption):
    file = write("c.csv", f"image,caption\nb.jpg,a plain caption\na.jpg,{caption}\n".encode(encoding))
    assert load_split(file, "train")["captions"][1] == [caption]
    assert encoding in caplog.text
    assert caption in caplog.text


@pytest.mark.parametrize("shift", range(3))
def test_a_long_file_in_a_code_page_of_two_byte_characters(write, shift):
    caption = "茶色の犬が芝生の上を走っている" * 5
    rows = f"a.jpg,{caption}\n" * 3000
    file = write("c.csv", f"image,caption{' ' * shift}\n{rows}".encode("cp932"))
    assert set(load_split(file, "train")["captions"][0]) == {caption}


@pytest.mark.parametrize(
    ("cell", "captions"),
    [
        ("A sign says 1,000 miles, or more", ["A sign says 1,000 miles, or more"]),
        ("\"['A dog', nan]\"", ["A dog"]),
        ('''"['Signs read ""Stop"" ""Go""']"''', ['Signs read "Stop" "Go"']),
        ('"Stop", it says', ["Stop, it says"]),
        ("[a dog's ball]", ["[a dog's ball]"]),
    ],
)
def test_a_caption_stays_as_written(write, cell, captions):
    assert load_split(write("c.csv", f"image,caption\na.jpg,{cell}\n"), "train")["captions"] == [captions]


@pytest.mark.parametrize(("name", "options"), [("description", {}), ("legende", {"caption_column": "legende"})])
def test_images_with_their_own_captions_are_not_taken_for_coco(write, name, options):
    file = write("c.json", {"images": [{"id": 1, "file_name": "a.jpg", name: "a dog"}]})
    assert load_split(file, "train", **options)["captions"] == [["a dog"]]


def test_a_note_is_left_out_and_pointed_out(write, caplog):
    assert load_split(write("c.csv", "image,caption,\na.jpg,a dog,check\n"), "train")["captions"] == [["a dog"]]
    assert caplog.text.count("from line 2") == 1


@pytest.mark.parametrize(
    "rows", ["a.jpg,a dog,check", "a.jpg,a dog,0.93", "a.jpg,gate 7,12", "a.jpg, a dog, train\nb.jpg, a cat, test"]
)
def test_what_may_be_an_unnamed_column_is_not_joined_to_the_caption(write, rows):
    with pytest.raises(ValueError, match=r"line 2: 3 cells under 2 columns.*give every column a name"):
        load_split(write("c.csv", f"image,caption\n{rows}\n"), "train")


@pytest.mark.parametrize("folder", ["textures", "label-test-run", "banana_split"])
def test_photos_are_not_taken_from_above_any_folder(write, folder):
    write("a.jpg")
    with pytest.raises(FileNotFoundError):
        load_split(write(f"{folder}/c.csv", CLEAN), "train")[0]
    assert load_split(write("labels/c.csv", CLEAN), "train")[0]["image"].size == (8, 6)


def test_encoding_can_be_named(write):
    file = write("c.csv", "image,caption\na.jpg,kočka\n".encode("cp1250"))
    assert load_split(file, "train", encoding="windows-1250")["captions"] == [["kočka"]]
    with pytest.raises(ValueError, match="is not utf-8 text"):
        load_split(file, "train", encoding="utf-8")


def test_quotes_in_a_tsv_file_are_kept(write):
    file = write("c.tsv", 'image\tcaption\na.jpg\t"Stop" on a sign\nb.jpg\t"open\nc.jpg\ta 12"\n')
    assert load_split(file, "train")["captions"] == [['"Stop" on a sign'], ['"open'], ['a 12"']]


def test_numbers_in_json_are_captions(write):
    file = write("c.jsonl", '{"image": "a.jpg", "caption": 42}\n{"Image": "a.jpg", "Caption": 0}')
    assert load_split(file, "train")["captions"] == [["42", "0"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", 'image,caption\na.jpg,"open\nb.jpg,a cat\n', "line 2: a double quote"),
        ("c.csv", 'image,caption\na.jpg,"open\nb.jpg,a 12"\n', "line 2: a double quote"),
        ("c.csv", "caption,image\na cat,b.jpg\na dog, wet,a.jpg\n", "line 3: 3 cells under 2 columns"),
        ("c.csv", "image,en,de\na.jpg,a dog,ein Hund\n", "`caption_column` to one of 'image', 'en', 'de'"),
        ("c.csv", "before,after,caption\na.jpg,b.jpg,a dog\n", "`image_column`"),
        ("c.csv", "image_id,image,caption\n1,a.jpg,a dog\n1,b.jpg,a cat\n", "id 1 is given to both"),
        ("c.csv", ("image,caption\n" + "a.jpg,né\n" * 5000).encode() + b"c.jpg,n\xe9\n", "is not utf-8 text"),
        ("c.csv", "image,caption\na.jpg," + "a dog " * 24_000, "line 2: a caption has .* the limit is 20,000"),
        ("c.csv", "image,caption,x\na.jpg,a," + "x" * 10_000_001, "line 2: a cell .* limit of 10,000,000"),
        ("c.json", "[" * 50_000, "limit of 100"),
        ("c.json", '{"images": ' + '{"a": ' * 50_000, "limit of 100"),
        ("c.jsonl", '{"image": "a.jpg", "caption": ' + "[" * 300 + "]" * 300 + "}", "line 1: .*limit of 100"),
        ("c.jsonl", '{"image": "\\ud83d.jpg", "caption": "a dog"}', "line 1: .*not valid Unicode"),
        ("c.tar", "text", "WebDataset"),
        ("c.csv", "image,caption\n", "no rows"),
        ("c.csv", "", "is empty"),
        ("c.csv", b"PK\x03\x04\x14\x00\x06\x00\xa8\xff", "spreadsheet"),
        ("c.xlsx", b"PK", "save it as CSV"),
        ("c.jsonl", LINES + '\n{"image": ', "line 3"),
        ("c.jsonl", LINES + "\n[1]", "line 3: expected a JSON object"),
        ("c.jsonl", '{"image": "a.jpg", "caption": {"en": "a dog"}}', "line 1: expected text"),
        ("c.json", json.dumps(ROWS)[:-9], "cut short"),
        ("c.json", "[]", "no records"),
        ("c.json", {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{}, 3]}, "annotations entry 2"),
        ("c.csv", "image,taken,split\na.jpg,2024-01-05 12:00,train\n", "which column holds the captions"),
        ("c.parquet", "text", "Parquet"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_message_names_the_cause(write, name, content, message):
    with pytest.raises(ValueError, match=message) as raised:
        load_split(write(name, content), "train")
    assert name in str(raised.value) or "a.jpg" in str(raised.value)


def test_a_guessed_column_is_announced(write, caplog):
    assert load_split(write("c.csv", "foto,ancho,leyenda\na.jpg,640,perro\n"), "train")["captions"] == [["perro"]]
    assert "taking 'leyenda' as the captions" in caplog.text


def test_columns_can_be_named(write, captions_by_id):
    file = write("c.csv", "My list\nnr;before;after;en;de\n5;a.jpg;b.jpg;a dog;ein Hund\n", ["b.jpg"])
    rows = load_split(file, "train", image_column="After", caption_column="de", id_column="nr")
    assert captions_by_id(rows) == {5: ["ein Hund"]}
    assert rows[0]["image"].size == (8, 6)
    with pytest.raises(ValueError, match=r"no column 'fr'.*'en', 'de'"):
        load_split(file, "train", image_column="after", caption_column="fr")


@pytest.mark.parametrize(
    "written",
    [r"trip\day 1\a.jpg", r".\trip\day 1\a.jpg", r"C:\Users\me\trip\day 1\a.jpg", "Trip/Day 1/A.JPG", "trip/day 1/a"],
)
def test_photo_paths(write, shows, written):
    file = write("c.csv", f"image,caption\n{written},a dog\n", ["images/trip/day 1/a.jpg", "a.jpg"])
    assert shows(load_split(file, "train")[0]["image"], "images/trip/day 1/a.jpg")


def test_a_missing_photo_is_not_replaced_by_a_namesake(write):
    file = write("c.csv", "image,caption\ncats/1.jpg,a cat\n", ["1.jpg", "dogs/1.jpg"])
    with pytest.raises(FileNotFoundError):
        load_split(file, "train")[0]


words = st.text(st.sampled_from("ab7é犬,;|\t\"'# \n"), min_size=1, max_size=12).filter(str.strip)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(st.sampled_from(["a.jpg", "b c.png", "é.jpg"]), words), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_csv_writer_writes_is_read_back(write, rows, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("image", "caption"), *rows])
    read = read_rows(TextFile(write("c.csv", text.getvalue().encode(encoding))), ColumnNames())
    assert [(row["image"], row["caption"].split()) for _, row in read] == [(name, cell.split()) for name, cell in rows]
