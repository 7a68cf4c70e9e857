import pytest

from transformers_grit import GritTokenizer
from transformers_grit.model.search.lexicon import Lexicon
from transformers_grit.model.search.plurals import plurals, singular

PAIRS = (
    "dog/dogs, bus/buses, puppy/puppies, movie/movies, cookie/cookies, tomato/tomatoes, shoe/shoes, sky/skies, "
    "ski/skis, cane/canes, knife/knives, glove/gloves, person/people, policeman/policemen, human/humans, "
    "teddy bear/teddy bears, glass/glasses"
)
PLURAL = dict(pair.split("/") for pair in PAIRS.split(", "))


@pytest.mark.parametrize(("one", "many"), PLURAL.items())
def test_a_noun_has_both_numbers(one, many):
    vocabulary = {*PLURAL, "can"}
    assert many in plurals(one)
    assert (singular(many, vocabulary), singular(one, vocabulary)) == (one, one)


@pytest.mark.parametrize("word", ["his", "hers", "is", "grass", "ramen", "okapis", "s", ""])
def test_a_word_whose_singular_is_unknown_stays(word):
    assert singular(word, {"hi", "her", "i", "gras", "dog"}) == word


@pytest.mark.parametrize(
    ("phrase", "banned"),
    [
        *((phrase, {"toilet", "toilets", "toilet paper"}) for phrase in ("toilet", "Toilets")),
        *((phrase, {"person", "people"}) for phrase in ("person", "people")),
        ("sinks", {"sink"}),
        ("T-shirts", {"t shirt"}),
        *((phrase, {"x-ray"}) for phrase in ("x ray", "X-rays", "ray")),
        ("okapi", set()),
    ],
)
def test_either_number_is_spelled_in_both(phrase, banned):
    words = ["toilet", "toilets", "toilet paper", "person", "people", "sink", "t shirt", "x-ray"]
    lexicon = Lexicon(GritTokenizer().with_words(words))
    assert set(map(lexicon.text, lexicon.spellings(phrase))) == banned
