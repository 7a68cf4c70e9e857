import pickle
import random

import numpy as np
import PIL.Image
import pytest
import torch

from transformers_grit.data import caption_augmentation

NOISE = PIL.Image.fromarray(np.random.default_rng(0).integers(50, 200, (48, 80, 3), dtype=np.uint8))


def augmented(image, seed, augment=None):
    torch.manual_seed(seed)
    return np.asarray((augment or caption_augmentation())(image))


def test_torchs_seed_alone_decides():
    copy = pickle.loads(pickle.dumps(caption_augmentation()))
    python_state, numpy_state = random.getstate(), np.random.get_state()[1:3]
    results = [augmented(NOISE, seed).tobytes() for seed in range(20)]
    assert results == [augmented(NOISE, seed, copy).tobytes() for seed in range(20)]
    assert len(set(results)) == 20
    assert random.getstate() == python_state
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "CMYK", "1"])
def test_any_mode_gives_rgb_of_the_same_size(mode):
    assert {augmented(NOISE.convert(mode), seed).shape for seed in range(10)} == {(48, 80, 3)}


def dot_shifts(scale):
    """How far a dot at the centre moves, in pixels of the 640 x 384 frame."""
    image = PIL.Image.new("RGB", (640 // scale, 384 // scale))
    x, y, radius = image.width // 2, image.height // 2, 16 // scale
    image.paste("white", (x - radius, y - radius, x + radius, y + radius))
    shifts = []
    for seed in range(100):
        grey = augmented(image, seed)[..., 0]
        rows, columns = np.nonzero(grey > grey.max() / 2)
        shifts.append([columns.mean() + 0.5 - x, rows.mean() + 0.5 - y])
    return np.array(shifts) * scale


def test_shifts_are_up_to_80_pixels_a_draw_at_any_size():
    half, quarter = dot_shifts(2), dot_shifts(4)
    np.testing.assert_allclose(half, quarter, atol=8)
    moved = np.abs(half[np.abs(half) > 4])
    assert 30 < np.median(moved) < 55
    assert 0.2 < len(moved) / half.size < 0.45  # one of 11 operations, drawn four times


def test_left_stays_left():
    image = PIL.Image.new("RGB", (80, 48), "blue")
    image.paste("red", (0, 0, 40, 48))
    for seed in range(100):
        pixels = augmented(image, seed).astype(int)
        redness = (pixels[..., 0] - pixels[..., 2]).sum(axis=0)
        assert redness.argmax() < redness.argmin()
