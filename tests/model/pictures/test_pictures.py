"""One reader for files of every kind."""

import io
import struct
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps, features
from transformers import pipeline

from transformers_grit.data import CaptionCollator
from transformers_grit.library.finding import Item
from transformers_grit.library.reading import Reader
from transformers_grit.model.pictures.reading import read_picture, to_rgb

CORNERS = np.array([[[250, 10, 10], [10, 250, 10]], [[10, 10, 250], [240, 240, 10]]], dtype=np.uint8)
UPRIGHT = Image.fromarray(CORNERS.repeat(32, 0).repeat(48, 1))
GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
pillow_heif.register_heif_opener()


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def stored_for(orientation):
    """The pixels that a camera stores for UPRIGHT, by Pillow's own table."""
    image = UPRIGHT.copy()
    image.info["exif"] = exif({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    return Image.fromarray(np.asarray(ImageOps.exif_transpose(image)))


def assert_alike(image, expected):
    assert (image.mode, image.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(image, dtype=int) - np.asarray(expected)).mean() < 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_is_turned_upright_once(kind):
    for orientation in range(1, 9):
        content = saved(stored_for(orientation), kind, exif=exif(orientation).tobytes())
        by_datasets = datasets.Image().decode_example({"bytes": content, "path": None})
        for source in (content, Image.open(io.BytesIO(content)), to_rgb(content), by_datasets):
            assert_alike(to_rgb(source), UPRIGHT)


def test_broken_metadata_does_not_cost_the_picture():
    assert_alike(to_rgb(saved(UPRIGHT, "PNG", exif=b"Exif\0\0rubbish")), UPRIGHT)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *[("RGBA", kind, {}) for kind in ("PNG", "WEBP", "TIFF", "AVIF", "HEIF")],
        *[(mode, "PNG", {"transparency": 0}) for mode in ("1", "L", "P", "I;16")],
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
        ("P", "GIF", {"transparency": 0}),
        ("LA", "PNG", {}),
        ("PA", "TIFF", {}),
    ],
)
def test_transparency_is_laid_on_white(mode, kind, options):
    assert np.asarray(to_rgb(saved(Image.new(mode, (16, 16)), kind, **options))).min() >= 254


@pytest.mark.parametrize("mode", ["RGBA", "RGBa", "LA", "La"])
def test_half_transparent_black_is_grey(mode):
    image = Image.new(mode, (2, 2), (0,) * (len(mode) - 1) + (128,))
    assert to_rgb(image).getpixel((0, 0)) == (127, 127, 127)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_even_in_a_dark_picture(kind):
    deep = GREY.astype(np.uint16)
    np.testing.assert_array_equal(to_rgb(saved(Image.fromarray(deep * 257), kind)).getchannel("G"), GREY)
    assert np.asarray(to_rgb(saved(Image.fromarray(deep), kind))).max() == 0


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF"), ("RGB", "BMP")])
def test_other_colour_modes_give_the_same_picture(mode, kind, tmp_path):
    image = UPRIGHT.quantize() if mode == "P" else UPRIGHT.convert(mode)
    (tmp_path / "misnamed.png").write_bytes(saved(image, kind))
    assert_alike(to_rgb(tmp_path / "misnamed.png"), UPRIGHT)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "MPO"])
def test_the_first_frame_counts(kind):
    assert_alike(to_rgb(saved(UPRIGHT, kind, save_all=True, append_images=[ImageOps.invert(UPRIGHT)])), UPRIGHT)


def test_a_missing_codec_names_what_to_install(monkeypatch):
    heic, avif = saved(UPRIGHT, "HEIF"), saved(UPRIGHT, "AVIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(features, "get_supported_modules", list)
    with pytest.raises(OSError, match=r"is HEIC.*pip install pillow-heif"):
        to_rgb(heic)
    with pytest.raises(OSError, match=r"is AVIF.*pip install"):
        to_rgb(avif)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "is not a picture"),
        (saved(UPRIGHT, "EPS"), "is not a picture"),
        (saved(UPRIGHT, "PNG")[:20], "damaged|decoded"),
        (saved(UPRIGHT, "JPEG")[:-200], "[Tt]runcated"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_its_cause(content, cause, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(OSError, match=rf"bad\.jpg.*({cause})"):
        to_rgb(tmp_path / "bad.jpg")


def png_that_claims(width, height):
    content = bytearray(saved(UPRIGHT, "PNG"))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_400, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(OSError, match="limit of 300 million"):
        to_rgb(png_that_claims(side, side))


@pytest.mark.parametrize("size", [(70_000_000, 1), (1, 70_000_000), (1_000_001, 3)])
def test_too_long_a_side_is_refused_from_the_header(size):
    for source in (png_that_claims(*size), Image.open(io.BytesIO(png_that_claims(*size)))):
        with pytest.raises(OSError, match=r"^The image is [\d,x]+, and the limit on a side is 1,000,000 pixels"):
            to_rgb(source)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read_and_pillows_limit_is_put_back():
    before = Image.MAX_IMAGE_PIXELS
    content = saved(Image.new("L", (16_320, 12_240), 90), "JPEG", exif=exif(6))
    image, size = read_picture(content, reduce_to=640)
    assert (image.size, size, image.getpixel((0, 0))) == ((1530, 2040), (12_240, 16_320), (90, 90, 90))
    assert before == Image.MAX_IMAGE_PIXELS


class Unhelpful(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"X-Slow: " if self.path == "/drips" else b"\r\n"))
            for _ in range(40):
                self.wfile.write(b"x" if self.path == "/drips" else b"x" * 10_000)
                time.sleep(0.05)
        except OSError:
            pass


def test_a_url_has_a_time_and_a_size_limit(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Unhelpful) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(OSError, match=r"drips.*timed out after 0.3 seconds"):
                read_picture(f"http://127.0.0.1:{server.server_port}/drips", timeout=0.3)
            with pytest.raises(OSError, match=r"floods is larger than the limit of 0.02 MB"):
                read_picture(f"http://127.0.0.1:{server.server_port}/floods", max_bytes=20_000)
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def captioner(tiny_folder):
    return pipeline("image-to-text", model=tiny_folder, min_new_tokens=2, max_new_tokens=2, output_scores=True)


SIDES = st.one_of(st.integers(1, 5), st.integers(1, 200), st.just(1000))


@given(SIDES, SIDES, st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16"]), st.integers(1, 8))
@example(1, 1, "RGB", 1)
@example(1000, 1, "RGB", 1)
@example(40, 3, "RGB", 1)
@example(3, 40, "L", 6)
def test_every_way_in_gives_one_result(captioner, tiny_processor, width, height, mode, orientation):
    noise = np.random.default_rng(width).integers(0, 256, (height, width, 4), dtype=np.uint8)
    image = Image.fromarray(noise[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(noise).convert(mode)
    content = saved(image, "TIFF" if mode == "CMYK" else "PNG", exif=exif(orientation))
    upright = np.array(to_rgb(content))
    assert upright.shape == ((height, width, 3) if orientation < 5 else (width, height, 3))

    expected = tiny_processor(images=content, return_tensors="pt").pixel_values
    tensor = torch.tensor(upright).permute(2, 0, 1)
    for form in (Image.open(io.BytesIO(content)), upright, upright / 255, tensor, tensor / 255):
        assert torch.equal(tiny_processor(images=form, return_tensors="pt").pixel_values, expected)
    row = {"image": {"bytes": content, "path": None}}
    assert torch.equal(CaptionCollator(tiny_processor).images([row])["pixel_values"], expected)
    by_the_command = Reader(tiny_processor.image_processor, [lambda _: content]).read(Item("row", 0, 0)).picture
    [result] = captioner(content)
    assert np.isfinite(result["score"])
    assert captioner([by_the_command]) == [[result]]


def test_the_channel_axis_can_be_named(tiny_processor):
    array = np.asarray(UPRIGHT)[:3, 40:43]
    named = tiny_processor(images=torch.tensor(array), input_data_format="channels_last")
    np.testing.assert_array_equal(named.pixel_values, tiny_processor(images=array).pixel_values)


def test_fractions_a_little_past_one_are_not_taken_for_black():
    assert to_rgb(np.full((2, 2, 3), 1.02)).getpixel((0, 0)) == (255, 255, 255)
