from pathlib import Path

import pytest

from transformers_grit.files import new_file, new_folder, open_text, require_unused


def test_a_folder_appears_only_when_whole(tmp_path):
    target = tmp_path / "models" / "new"
    with new_folder(target) as folder:
        (folder / "weights").write_text("1")
        assert not target.exists()
    assert (target / "weights").read_text() == "1"
    assert list(target.parent.iterdir()) == [target]


def test_an_interruption_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "new") as folder:
        (folder / "weights").write_text("1")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_the_working_directory_is_filled_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder(".") as folder:
        (folder / "weights").write_text("1")
    assert Path("weights").read_text() == "1"


def test_what_appeared_meanwhile_is_kept(tmp_path):
    target = tmp_path / "new"
    with pytest.raises(FileExistsError), new_folder(target) as folder:
        (folder / "weights").write_text("ours")
        target.mkdir()
        (target / "weights").write_text("theirs")
    assert (target / "weights").read_text() == "theirs"
    with pytest.raises(FileExistsError):
        require_unused(target / "weights")


def test_a_file_is_replaced_only_when_whole(tmp_path):
    target = tmp_path / ("é" * 120)
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    with new_file(target) as scratch:
        scratch.write_text("new")
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    with new_file(tmp_path / "link") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "file").read_text() == "new"


@pytest.mark.parametrize("ascii_lines", [0, 1001])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("utf-8", text) for text in ["", "é", "犬", "👍👍👍", "é犬;|é", "½ × ¾ ≈ ⅜", "a’s", "café\0"]),
        *((encoding, "Un café 犬 👍") for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
        ("utf-16-le", "a dog on the grass"),
        *(("cp1252", text) for text in ["a café", "un niño pequeño", "a dog’s ball", "Fußgänger", "5 €, 20 °C"]),
        ("cp1251", "Собака бежит по траве"),
        ("cp1253", "Ένας σκύλος τρέχει στο γρασίδι"),
        ("cp932", "犬が芝生の上を走っています"),
        ("gbk", "一个男人站在草地上拍照"),
        ("cp949", "개가 잔디 위를 달리고 있다"),
    ],
)
def test_text_reads_as_it_was_written(tmp_path, encoding, text, ascii_lines):
    written = "image,caption\n" + "b.jpg,a plain caption\n" * ascii_lines + f"a.jpg,{text}\n"
    (tmp_path / "file").write_bytes(written.encode(encoding))
    with open_text(tmp_path / "file") as file:
        assert file.read().endswith(f"a.jpg,{text}\n")
