"""The paper's augmentation. torchvision's `RandAugment` has other operations and one fixed magnitude."""

import math
from collections.abc import Callable

import torch
from PIL.Image import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ...model.pictures.sizes import RELEASE_SIZE

_DRAWS = 4
_MAX_DEGREES = 8.0
_MAX_ENHANCEMENT = 0.5
_MAX_SHEAR = 0.12
_MAX_SHIFT = 80  # pixels, in a photo scaled to fit the paper's frame


def caption_augmentation() -> Callable[[Image], Image]:
    """Four random changes of tone, sharpness or geometry, and no flip, which would contradict "left" and "right".

    The result is an RGB image of the same size. Shifts scale with the photo, so it can be applied before or after
    resizing. It draws only from torch's global CPU generator, and can be pickled.
    """
    return _augment


def _augment(image: Image) -> Image:
    image = image.convert("RGB")
    for _ in range(_DRAWS):
        operation = _OPERATIONS[int(torch.randint(len(_OPERATIONS), (), device="cpu"))]
        image = operation(image, 2 * float(torch.rand((), device="cpu")) - 1)
    return image


def _affine(
    image: Image, angle: float = 0.0, shift: tuple[float, float] = (0, 0), shear: tuple[float, float] = (0, 0)
) -> Image:
    pixels = _MAX_SHIFT * max(image.width / RELEASE_SIZE["max_width"], image.height / RELEASE_SIZE["max_height"])
    return functional.affine(
        image,
        angle=_MAX_DEGREES * angle,
        translate=[round(pixels * strength) for strength in shift],
        scale=1.0,
        shear=[math.degrees(math.atan(_MAX_SHEAR * strength)) for strength in shear],
        interpolation=InterpolationMode.BILINEAR,
    )


# Each takes a strength between -1 and 1.
_OPERATIONS: tuple[Callable[[Image, float], Image], ...] = (
    lambda image, _: image,
    lambda image, _: functional.autocontrast(image),
    lambda image, strength: functional.adjust_saturation(image, 1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: functional.adjust_contrast(image, 1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: functional.adjust_brightness(image, 1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: functional.adjust_sharpness(image, 1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: _affine(image, angle=strength),
    lambda image, strength: _affine(image, shear=(strength, 0)),
    lambda image, strength: _affine(image, shear=(0, strength)),
    lambda image, strength: _affine(image, shift=(strength, 0)),
    lambda image, strength: _affine(image, shift=(0, strength)),
)
