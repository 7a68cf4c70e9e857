"""In generated libraries, `grit caption` is killed, the user edits, and it runs again. They lose nothing."""

import csv
import itertools
import os
import random
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
from PIL import Image
from PIL.ExifTags import Base

from transformers_grit.library.sidecars.xmp import ALT_TEXT, DESCRIPTION, KEYWORDS, Xmp

PHOTOS = [f"photos/{number}.jpg" for number in range(8)]
FIELDS = [DESCRIPTION, ALT_TEXT, KEYWORDS, "lr:hierarchicalSubject", "digiKam:TagsList", "dc:title", "xmp:Label"]
IN_EXIF = {"dc:rights": Base.Copyright, "dc:creator": Base.Artist, DESCRIPTION: Base.ImageDescription}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


class User:
    """Makes and edits a library at random, and remembers what a photo manager should show for each photo."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.values, self.contents = {photo: [] for photo in PHOTOS}, {}
        Path("photos").mkdir()
        for photo in PHOTOS:
            self.take(photo)

    def some(self, choices, share=0.3):
        return [choice for choice in choices if self.random.random() < share]

    def value(self, photo, field):
        text = {"lr:hierarchicalSubject": "Places|", "digiKam:TagsList": "People/"}.get(field, "")
        self.values[photo].append((field, text := f"{text}Mine {next(self.numbers)}"))
        return text

    def take(self, photo):
        """With metadata inside it, or with a sidecar of either name."""
        xmp, exif = Xmp(), Image.Exif()
        for field in self.some(FIELDS):
            xmp.put(field, self.value(photo, field))
        name = self.random.choice([None, None, f"{photo}.xmp", photo.replace(".jpg", ".XMP")])
        if name:
            Path(name).write_bytes(xmp.to_bytes())
        for field in self.some([field for field in IN_EXIF if not (name or xmp.texts(field))]):
            exif[IN_EXIF[field]] = self.value(photo, field)
        picture = Image.new("RGB", (48, 48), tuple(self.random.choices(range(256), k=3)))
        picture.save(photo, exif=exif, xmp=b"" if name else xmp.to_bytes())
        self.contents[photo] = Path(photo).read_bytes()

    def edit_sidecars(self):
        for photo in self.some(PHOTOS, 0.5):
            for path in sidecars_of(photo):
                xmp, field = Xmp(path.read_bytes()), self.random.choice(FIELDS[:5])
                if field in (DESCRIPTION, ALT_TEXT):
                    self.values[photo] = [pair for pair in self.values[photo] if pair[0] != field]
                    xmp.put(field, self.value(photo, field))
                else:
                    xmp.add(field, [self.value(photo, field)])
                path.write_bytes(xmp.to_bytes())


def sidecars_of(photo):
    return sorted(path for path in Path("photos").glob(f"{Path(photo).stem}.*") if path.suffix.lower() == ".xmp")


@pytest.fixture
def caption(grit, names_folder):
    def run(*options, kill_at=None):
        """`kill_at` counts the times that it opens or renames a photo or one of its own files."""
        arguments = ["caption", "photos", "--model", names_folder, "--num-beams", 1, *options]
        if kill_at is None:
            assert not grit(*arguments).error
        elif (child := os.fork()) != 0:
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        else:
            try:
                torch.set_num_threads(1)
                sys.addaudithook(killer(kill_at))
                grit(*arguments)
            finally:
                os._exit(0)

    return run


def killer(kill_at):
    steps = itertools.count()

    def hook(event, arguments):
        is_step = event in ("open", "os.rename") and str(arguments[0]).endswith((".partial", ".jpg"))
        if is_step and threading.current_thread() is threading.main_thread() and next(steps) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    return hook


@pytest.mark.parametrize("seed", range(6))
def test_in_a_photo_library(seed, caption):
    user = User(seed)
    caption("--format", user.random.choice(["xmp", "xmp-lightroom"]), kill_at=user.random.randrange(8, 20))
    for options in [["--sentence"], ["--overwrite"]]:
        user.edit_sidecars()
        caption("--format", user.random.choice(["xmp", "xmp-lightroom"]), *options)
    for photo, values in user.values.items():
        assert Path(photo).read_bytes() == user.contents[photo]
        if not sidecars_of(photo):  # then a manager shows what the photo holds
            assert DESCRIPTION in dict(values)
            continue
        [shown] = (Xmp(path.read_bytes()) for path in sidecars_of(photo))
        assert [(field, text) for field, text in values if text not in shown.texts(field)] == []
        assert len(shown.texts(DESCRIPTION)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_in_a_table(seed, caption):
    def read(name):
        with Path(name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.reader(file, delimiter=delimiter))

    user, delimiter = User(seed), ","
    caption("--output", "rows.csv", kill_at=user.random.randrange(5, 10))
    header, *rows = read("rows.csv")
    for row in (corrected := user.some(rows, 0.6)):
        row[1] = user.value(row[0], "caption")
    delimiter = user.random.choice(",;")
    Path("rows.csv").write_text("\n".join(map(delimiter.join, [header, *rows])), encoding="utf-8")
    for photo in (changed := user.some(PHOTOS)):
        user.take(photo)
    caption("--output", "rows.csv")
    now, replaced = read("rows.csv")[1:], read("rows.csv.replaced") if Path("rows.csv.replaced").exists() else []
    assert sorted(row[0] for row in now) == PHOTOS
    for row in corrected:
        assert (row in now, row in replaced) == (row[0] not in changed, row[0] in changed)
