import drawn_pictures
import numpy as np
import pytest
from PIL import Image
from wide_data import british, faded_copies

from transformers_grit.training.styles import ORDINARY_WORDS

SENTENCES = [f"a {colour} {thing} in the grass" for colour in ("red", "green", "blue") for thing in ("dog", "zebra")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A gray cat at the center of colorful donuts", "a grey cat at the centre of colourful doughnuts"),
        ('a close up of  tires and a "t shirt"', "a close-up of tyres and a t-shirt"),
        ("a tired stingray, centered, in colorado attire", "a tired stingray, centred, in colorado attire"),
    ],
)
def test_one_spelling(text, expected):
    assert british(text) == expected == british(expected)


@pytest.mark.parametrize("draw", drawn_pictures.COUNTS, ids=lambda draw: draw.__name__)
def test_a_drawing_has_a_caption_of_each_length(draw):
    sheet = drawn_pictures.Sheet(0, SENTENCES)
    short, ordinary, long = (len(caption.split()) for caption in draw(sheet))
    assert short < ORDINARY_WORDS.start <= ordinary < ORDINARY_WORDS.stop <= long
    assert (len(sheet.picture().getcolors(1 << 24)) == 1) == (draw is drawn_pictures.plain_colour)


def test_only_colourful_photos_whose_captions_stay_true_are_faded(tmp_path):
    rows = []
    for colour, caption in [("red", "a rose"), ("red", "a red rose"), ("red", "a painting of roses"), ("grey", "fog")]:
        Image.new("RGB", (9, 9), colour).save(path := tmp_path / f"imagenet-{len(rows)}.png")
        rows.append((str(path), [caption]))
    [(_, picture, captions)] = faded_copies(rows)
    red, green, blue = np.asarray(picture)[0, 0]
    assert captions == ["a sepia photo of a rose"] and red > green > blue
