import logging
from pathlib import Path

import pytest

from transformers_grit.library import finding


@pytest.fixture
def found(caplog):
    caplog.set_level(logging.INFO, "transformers_grit")

    def find(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return sorted(item.name for item in finding.find_items("."))

    return find


def test_other_programs_packages_are_skipped_and_counted(found, caplog, write_sidecars):
    packages = ["Pictures.photoslibrary", "a/Previews.LRDATA", "Old.aplibrary", "Work.cocatalog"]
    assert found("a.jpg", *(f"{package}/originals/b.jpg" for package in packages)) == ["a.jpg"]
    assert "packages, skipped in .: 4" in caplog.text
    with pytest.raises(ValueError, match="another program's package"):
        write_sidecars("txt", "a dog", sources=["Old.aplibrary/originals"])


def test_masks_are_skipped_and_counted(found, caplog):
    assert found("a.jpg", "a-masklabel.png", "a-CondLabel.PNG", "gas-mask.png") == ["a.jpg", "gas-mask.png"]
    assert "masks, skipped in .: 2" in caplog.text


def test_a_raw_file_and_its_jpeg_are_one_photo(found):
    assert found("a.NEF", "a.JPG", "b.cr3", "c.dng", "c.tif") == ["a.JPG", "b.cr3", "c.dng", "c.tif"]


def test_without_the_extra_raw_files_are_counted(found, caplog, monkeypatch):
    monkeypatch.setattr(finding, "has_raw_extra", lambda: False)
    assert found("a.jpg", "b.nef") == ["a.jpg"]
    assert '".[raw]", skipped in .: 1' in caplog.text
