from pathlib import Path

import pytest

from transformers_grit.files import new_file, new_folder, require_unused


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
