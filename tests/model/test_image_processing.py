import base64
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from transformers import AutoImageProcessor

from transformers_grit import GritConfig, GritImageProcessor
from transformers_grit.model.pictures.reading import to_rgb
from transformers_grit.model.pictures.sizes import NOCAPS_SIZE, RELEASE_SIZE, output_size

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def png(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("size", "given", "expected"),
    [
        (RELEASE_SIZE, (480, 640), (384, 512)),
        (RELEASE_SIZE, (500, 333), (384, 255)),
        (RELEASE_SIZE, (1, 1), (384, 384)),
        (RELEASE_SIZE, (2, 5000), (1, 640)),
        (RELEASE_SIZE, (4096, 2), (384, 1)),
        (NOCAPS_SIZE, (500, 333), (576, 384)),
        (NOCAPS_SIZE, (300, 1000), (192, 640)),
        (NOCAPS_SIZE, (1000, 1333), (384, 512)),  # 511.9 is rounded before it is floored
        (NOCAPS_SIZE, (1000, 1330), (384, 480)),
        (NOCAPS_SIZE, (2, 5000), (32, 640)),
        ({"height": 224, "width": 200}, (2, 5000), (224, 200)),
    ],
)
def test_size_rules(size, given, expected):
    assert output_size(*given, size) == expected


def test_a_batch_is_normalised_and_then_padded_with_zeros():
    wide, tall = Image.fromarray(PIXELS), Image.new("RGB", (2, 9), "white")
    inputs = GritImageProcessor(do_resize=False)([wide, tall], return_tensors="pt")
    expected = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(inputs.pixel_values[0, :, :6].permute(1, 2, 0), expected, atol=1e-5)
    assert inputs.pixel_mask.sum((1, 2)).tolist() == [48, 18]
    assert torch.equal(inputs.pixel_values[:, 0] != 0, inputs.pixel_mask.bool())


@pytest.mark.parametrize(
    "image",
    [
        PIXELS,
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.transpose(2, 0, 1),
        np.dstack([PIXELS, np.full_like(GREY, 255)]),
        torch.tensor(PIXELS).permute(2, 0, 1),
        (torch.tensor(PIXELS).permute(2, 0, 1) / 255).requires_grad_(),
    ],
)
def test_arrays_of_every_kind_give_one_picture(image):
    np.testing.assert_array_equal(to_rgb(image), PIXELS)


def test_ambiguous_arrays():
    np.testing.assert_array_equal(to_rgb(PIXELS[:3]), PIXELS[:3])
    np.testing.assert_array_equal(to_rgb(torch.tensor(PIXELS[:, :3]).permute(2, 0, 1)), PIXELS[:, :3])
    assert to_rgb(np.ones((5, 5, 3))).getpixel((0, 0)) == (255, 255, 255)
    assert to_rgb(np.ones((5, 5), dtype=bool)).getpixel((0, 0)) == (255, 255, 255)
    assert len(GritImageProcessor(do_resize=False)(np.stack([PIXELS] * 2)).pixel_values) == 2


@pytest.mark.parametrize(
    "values", [GREY, GREY.astype(np.uint16) * 257, GREY.astype(np.int32) * 257, GREY.astype(np.float32) / 255]
)
def test_deep_grey_pictures_are_scaled_not_clipped(values):
    np.testing.assert_array_equal(to_rgb(Image.fromarray(values)), np.dstack([GREY] * 3))


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "turned.png").write_bytes(png(Image.fromarray(PIXELS), exif=exif))
    np.testing.assert_array_equal(to_rgb(tmp_path / "turned.png"), np.rot90(PIXELS, -1))


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_transparency_is_white(mode, options):
    content = png(Image.new(mode, (2, 2)), **options)
    assert to_rgb(Image.open(io.BytesIO(content))).getpixel((0, 0)) == (255, 255, 255)
    assert to_rgb("data:image/png;base64," + base64.b64encode(content).decode()).getpixel((0, 0)) == (255, 255, 255)


def test_a_url_gives_what_its_file_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Image.fromarray(np.dstack([PIXELS, GREY])).save(tmp_path / "café sign.png")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            for name in ("café sign.png", "caf%C3%A9%20sign.png"):
                np.testing.assert_array_equal(to_rgb(f"{address}/{name}"), to_rgb(tmp_path / "café sign.png"))
            with pytest.raises(OSError, match="404"):
                to_rgb(f"{address}/absent.png")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        ([], ValueError, "empty"),
        (7, TypeError, "not int"),
        ("absent.jpg", FileNotFoundError, "absent.jpg"),
        (np.zeros((5, 5, 5)), ValueError, r"\(5, 5, 5\)"),
        (np.zeros((0, 5, 3)), ValueError, r"\(0, 5, 3\)"),
        (PIXELS / 128 - 1, ValueError, "Pixel values run from -"),
        (np.full((5, 5), np.nan), ValueError, "from nan"),
    ],
)
def test_wrong_images_are_explained(images, error, message):
    with pytest.raises(error, match=message):
        GritImageProcessor()(images)


def test_a_wrong_size_is_refused_at_once():
    with pytest.raises(ValueError, match="its keys must be"):
        GritImageProcessor(size={"shortest_edge": 384})


def test_settings_survive_saving(tmp_path):
    processor = GritImageProcessor(size=NOCAPS_SIZE, image_mean=[0.5] * 3, resample=Image.Resampling.NEAREST)
    processor.save_pretrained(tmp_path)
    GritConfig().save_pretrained(tmp_path)
    loaded = AutoImageProcessor.from_pretrained(tmp_path)
    np.testing.assert_array_equal(loaded(PIXELS).pixel_values, processor(PIXELS).pixel_values)
