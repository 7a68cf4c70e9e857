import base64
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from raw_files import dng

from transformers_grit import model
from transformers_grit.model.pictures.reading import read_picture, to_rgb

CORNERS = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], dtype=np.uint8)
SCENE = Image.fromarray(CORNERS.repeat(64, 0).repeat(96, 1))
PREVIEW = ImageOps.invert(SCENE).reduce(2)
FORKING = """
import os, signal, sys
from pictures import to_rgb  # without the package, which is slow to import
to_rgb(sys.argv[1])
if not os.fork():
    signal.alarm(60)
    print(to_rgb(sys.argv[1]).size)
"""
THUMBNAIL_ONLY = Path(__file__).with_name("thumbnail-first.dng")


def corners(image):
    return (np.asarray(image.resize((2, 2), Image.Resampling.NEAREST)) > 127).tolist()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("preview", [PREVIEW, None], ids=["preview", "developed"])
def test_a_raw_file_is_read_upright(preview, orientation):
    expected = (preview or SCENE).copy()
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    expected = ImageOps.exif_transpose(expected)
    image, size = read_picture(dng(SCENE, preview, orientation))
    assert (image.size, corners(image)) == (expected.size, corners(expected))
    assert size == (SCENE.size if orientation < 5 else SCENE.size[::-1])
    assert to_rgb(image).size == image.size


@pytest.mark.parametrize("size", [(48, 32), (128, 192), (128, 128)], ids=["small", "turned", "cropped"])
def test_a_preview_that_is_not_the_whole_picture_is_passed_over(size):
    assert corners(to_rgb(dng(SCENE, PREVIEW.resize(size)))) == corners(SCENE)


def test_a_raw_file_is_known_by_its_content(tmp_path):
    content = dng(SCENE, PREVIEW)
    (tmp_path / "raw.tif").write_bytes(content)
    PREVIEW.save(tmp_path / "not-raw.dng", "JPEG")
    for source in (*tmp_path.iterdir(), io.BytesIO(content), base64.b64encode(content).decode()):
        assert corners(to_rgb(source)) == corners(PREVIEW)


@pytest.mark.parametrize(
    "source",
    [THUMBNAIL_ONLY, THUMBNAIL_ONLY.read_bytes(), dng(SCENE)[:999].replace(b"II*\0", b"IIRO"), b"FUJIFILMCCD-RAW "],
    ids=range(4),
)
def test_a_raw_file_without_a_picture_is_refused(source):
    with pytest.raises(OSError, match="is a camera's raw file that"):
        to_rgb(source)


def test_without_rawpy_a_raw_file_is_refused_and_a_tiff_is_read(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    SCENE.save(tmp_path / "a.tif")
    SCENE.save(tmp_path / "big.tif", big_tiff=True)
    assert to_rgb(tmp_path / "a.tif").size == to_rgb(tmp_path / "big.tif").size == SCENE.size
    without_dng_tag = dng(SCENE).replace(b"\x12\xc6\x01\x00", b"\xff\xff\x01\x00")  # as Nikon's and Sony's are
    for source in (dng(SCENE), without_dng_tag, (tmp_path / "a.tif").rename(tmp_path / "a.NEF")):
        with pytest.raises(OSError, match=r"raw file.*pip install rawpy"):
            to_rgb(source)


def test_the_thumbnail_that_pillow_opens_is_refused():
    with pytest.raises(OSError, match="only the thumbnail"):
        to_rgb(Image.open(io.BytesIO(dng(SCENE))))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_data_loader_can_develop_after_its_parent(tmp_path):
    (tmp_path / "a.dng").write_bytes(dng(SCENE))
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(Path(model.__file__).parent)}
    run = subprocess.run([sys.executable, "-c", FORKING, tmp_path / "a.dng"], env=environment, capture_output=True)
    assert run.stdout.decode().strip() == str(SCENE.size), run.stderr
