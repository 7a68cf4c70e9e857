"""A caption drawn below its photo, with each word in the colour of its box."""

import itertools
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from .reading import to_rgb

COLOURS = ("#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#e07000", "#008b8b", "#c71585", "#8c564b")
NO_BOX_COLOUR = "#333333"
LONG_SIDE = 800
SMALLEST_WIDTH = 320
FONT_SIZE = 24
MARGIN = 12


def preview_of(image: Image.Image, long_side: float = LONG_SIDE) -> Image.Image:
    """A copy to draw on later, reduced as far as it keeps this long side."""
    return image.reduce(max(int(max(image.size) / long_side), 1))


def word_colours(words: Sequence[dict[str, Any]]) -> list[str]:
    """Words that share a box share a colour."""
    boxes = [None if word["box"] is None else tuple(word["box"].values()) for word in words]
    colours = dict(zip(dict.fromkeys(filter(None, boxes)), itertools.cycle(COLOURS), strict=False))
    return [NO_BOX_COLOUR if box is None else colours[box] for box in boxes]


def draw_words(photo: Any, words: Sequence[dict[str, Any]], size: tuple[int, int] | None = None) -> Image.Image:
    """`photo`, scaled to 800 pixels, with the pipeline's `words`.

    Args:
        size: The width and height that the boxes refer to, if `photo` is a reduced copy.
    """
    picture = to_rgb(photo)
    width, height = size or picture.size
    scale = LONG_SIDE / max(width, height)
    picture = picture.resize((max(round(width * scale), 1), max(round(height * scale), 1)), reducing_gap=3)
    font, colours, sheet_width = (
        ImageFont.load_default(FONT_SIZE),
        word_colours(words),
        max(picture.width, SMALLEST_WIDTH),
    )

    places, left, top = [], float(MARGIN), picture.height + MARGIN
    for word in words:
        if left > MARGIN and left + font.getlength(word["word"]) > sheet_width - MARGIN:
            left, top = MARGIN, top + FONT_SIZE + MARGIN // 2
        places.append((left, top))
        left += font.getlength(word["word"] + " ")
    sheet = Image.new("RGB", (sheet_width, top + FONT_SIZE + MARGIN), "white")
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for word, colour, place in zip(words, colours, places, strict=True):
        pen.text(place, word["word"], colour, font)
        if word["box"] is not None:
            pen.rectangle([side * scale for side in word["box"].values()], outline=colour, width=4)
    return sheet
