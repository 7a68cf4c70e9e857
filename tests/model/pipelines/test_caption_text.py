import pytest
import torch

from transformers_grit import GritTokenizer
from transformers_grit.model.caption_options import CaptionOptions
from transformers_grit.model.pipelines.placing import place_mentions
from transformers_grit.model.pipelines.shaped_text import finish_text, start_text
from transformers_grit.model.search.lexicon import Lexicon
from transformers_grit.model.search.mentions import Mention
from transformers_grit.model.search.nouns import read_caption

REX, OKAPI = Mention("Rex", "dog", is_name=True), Mention("okapi", "cat")


def shaped(written, prefix="", mentions=(), **options):
    """The text and the words that a caption becomes. A word's box is its place in `written`."""
    tokenizer, options = GritTokenizer().with_words(written.split()), CaptionOptions(**options)
    ids = [tokenizer.bos_token_id, *tokenizer.convert_tokens_to_ids(written.split())]
    reading = read_caption(Lexicon(tokenizer), ids, torch.zeros(len(ids), len(tokenizer)), (), "")
    caption = start_text(tokenizer, ids, prefix, options)
    place_mentions(caption, mentions, reading)
    words = [{"word": word, "probability": 0.5, "box": {"xmin": at}} for at, word in enumerate(written.split())]
    return finish_text(caption, options), caption.words(words)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("a man 's t shirt is n't red", "A man's t-shirt isn't red."),
        ("a black - and - white x ray", "A black-and-white x-ray."),
        ('a sign that says " stop', 'A sign that says "stop".'),
        ('a sign that says " stop " here "', 'A sign that says "stop" here.'),
        ('" i love new york', '"I love New York".'),
        ("a dog ( brown", "A dog (brown)."),
        ("a dog ) runs (", "A dog runs."),
        ("an american flag is on its tvs by the eiffel tower", "An American flag is on its TVs by the Eiffel Tower."),
        ("two asians eat turkey", "Two Asians eat turkey."),
        ("iphone on a desk", "iPhone on a desk."),
        ("a darth vader on a harley davidson", "A Darth Vader on a Harley Davidson."),
        ("A cat, asleep!", "A cat, asleep!"),
        ("", ""),
    ],
)
def test_a_sentence_has_its_capitals_and_marks(written, expected):
    assert shaped(written, sentence=True)[0] == expected


@pytest.mark.parametrize(
    ("written", "options", "expected"),
    [
        ("a fox 's head is n't red", {}, "a fox's head isn't red"),
        ("", {"trigger": "ohwx"}, "ohwx"),
        ("a dog", {"trigger": "<S*>,\t"}, "<S*>,\ta dog"),
        ("a dog", {"trigger": "a  PHOTO:", "sentence": True}, "a  PHOTO: A dog."),
        (
            "a man 's t shirt on grass",
            {"prefix": "a Man's T-shirt,", "keep_prefix": True},
            "a Man's T-shirt, on grass",
        ),
        ("a dog runs", {"prefix": "a dog -", "keep_prefix": True}, "a dog - runs"),
        ("Jack-in-the-box, red.", {"prefix": "Jack", "sentence": True}, "Jack-in-the-box, red."),
        ("a dog 's ball", {"mentions": [REX]}, "Rex's ball"),
        ("a hot dog near the other dog", {"mentions": [REX]}, "a hot dog near Rex"),
        ("A cat, asleep.", {"mentions": [OKAPI]}, "An okapi, asleep."),
        ("A man with a dog.", {"mentions": [Mention("in Paris"), REX]}, "A man with Rex in Paris."),
        ("a field", {"mentions": [OKAPI]}, "a field with an okapi"),
    ],
)
def test_triggers_prefixes_and_mentions_are_shown_as_typed(written, options, expected):
    assert shaped(written, **options)[0] == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("a woman holds her son next to her", "a person holds their child next to them"),
        ("a young boy and girl play", "two young children play"),
        ("an old man and woman sit", "two old people sit"),
        ("a man waves his hat", "a person waves their hat"),
        ("men and women watch an old lady", "people watch an old person"),
        ("a man in a cowboy hat hugs a woman", "a person in a cowboy hat hugs another person"),
        ("Man holds the baby girl's hat for her.", "Person holds the baby's hat for them."),
    ],
)
def test_gendered_words_become_neutral(written, expected):
    assert shaped(written, gender_neutral=True)[0] == expected


def test_words_keep_the_probabilities_and_boxes_of_those_that_they_replace():
    mentions = [REX, Mention("sks cat", "cat"), Mention("in Paris")]
    text, words = shaped("a dog 's cat", mentions=mentions, sentence=True)
    assert text == "Rex's sks cat in Paris."
    assert [tuple(word.values()) for word in words] == [
        ("Rex's", 0.125, {"xmin": 1}),
        ("sks cat", 0.5, {"xmin": 3}),
        ("in", None, None),
        ("Paris", None, None),
    ]
