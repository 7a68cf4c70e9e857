import itertools

import pytest
import torch
from transformers import AutoConfig, pipeline

from transformers_grit import GritTokenizer
from transformers_grit.model.names.name_network import NO_TOKEN
from transformers_grit.model.names.words import token_evidence
from transformers_grit.model.search.editing import Editor
from transformers_grit.model.search.english import with_plurals
from transformers_grit.model.search.mentions import read_mention
from transformers_grit.model.search.sentences import OPENING_WORDS, SMALL_WORDS
from transformers_grit.model.search.shaping import Shaping


def edit(marked, prefix="", fits=True, main_thing="", **options):
    """Edits a caption in which "|" follows each word that the model takes for a possible end of a noun phrase."""
    written = marked.replace("|", "").split()
    tokenizer = GritTokenizer().with_words([*written, "dog", "daisy", "in"])
    shaping = Shaping(**options)
    mentions = [read_mention(mention, tokenizer, lambda _: fits) for mention in shaping.mention]
    words = [{"word": word, "probability": 0.5, "box": {"xmin": index}} for index, word in enumerate(written)]
    caption = {"generated_text": " ".join(written), "words": words}
    noun_ends = [word.endswith("|") for word in marked.split()]
    editor = Editor(shaping, prefix, mentions, main_thing, output_things=True)
    editor.edit(caption, tokenizer, tokenizer.convert_tokens_to_ids(written), noun_ends)
    return caption


@pytest.mark.parametrize(
    ("marked", "options", "expected"),
    [
        ("a man 's t shirt is n't red", {"sentence": True}, "A man's t-shirt isn't red."),
        ("a black - and - white x ray", {"sentence": True}, "A black-and-white x-ray."),
        ("", {"sentence": True, "trigger": "ohwx"}, "ohwx"),
        ("a dog", {"trigger": "<S*>,\t"}, "<S*>,\ta dog"),
        ("a dog", {"trigger": "a  PHOTO:", "sentence": True}, "a  PHOTO: A dog."),
        (
            "a man 's t shirt on grass",
            {"prefix": "a man's T-shirt,", "keep_prefix": True},
            "a man's T-shirt, on grass",
        ),
        ("a man 's hat", {"prefix": "a man's", "gender_neutral": True}, "a man 's hat"),
    ],
)
def test_sentences_triggers_and_prefixes(marked, options, expected):
    assert edit(marked, **options)["generated_text"] == expected


@pytest.mark.parametrize(
    ("marked", "mention", "expected"),
    [
        ("a black and white dog| runs| on grass", "Rex", "Rex runs on grass"),
        ("a brown teddy bear| on a bed", "okapi", "a brown okapi on a bed"),
        ("a close| up of a cat| on a bed", "ocelot", "a close up of an ocelot on a bed"),
        ("two brown puppies| play", "Rex", "Rex and another brown puppy play"),
        ("two dogs| play", ["Rex", "Bella"], "Rex and Bella play"),
        ("two dogs| play", "collies", "two collies play"),
        ("a group| of people| standing", "Anna", "Anna and other people standing"),
        ("a man| and a woman| sit", ["Tom", "Anna", "Rex"], "Tom and Anna sit with Rex"),
        ("a man| holding a small dog|", "Rex=dog", "a man holding Rex"),
        ("a man| holding a dog|", ["sks dog", "in Paris"], "a man holding a sks dog in Paris"),
        ("a dog| runs", ["dog", "Rex"], "a dog named Rex runs"),
        ("a tall tower| at night", "the Eiffel Tower", "the Eiffel Tower at night"),
        ("a phone| on a desk", "iPhone", "iPhone on a desk"),
        ("", "okapi", "with an okapi"),
    ],
)
def test_a_mention_takes_a_place_where_it_fits(marked, mention, expected):
    assert edit(marked, mention=mention)["generated_text"] == expected


@pytest.mark.parametrize(
    ("marked", "options", "expected"),
    [
        ("A man| plays with a dog.|", {"mention": "dog"}, "A man plays with a dog."),
        ("A man| plays with a dog.|", {"mention": ["Rex=dog", "in Paris"]}, "A man plays with Rex in Paris."),
        ("A cat,| asleep.", {"mention": "ocelot"}, "An ocelot, asleep."),
        ("Man| holds the girl's hat| for her.", {"gender_neutral": True}, "Person holds the child's hat for them."),
        ("A dog| beside a woman.|", {"gender_neutral": True, "sentence": True}, "A dog beside a person."),
        ("Jack-in-the-box, red.", {"prefix": "Jack", "sentence": True}, "Jack-in-the-box, red."),
        ("a man| and a woman|", {"gender_neutral": True, "exclude": "people"}, "a person and another person"),
    ],
)
def test_edits_keep_capitals_punctuation_and_exclusions(marked, options, expected):
    assert edit(marked, **options)["generated_text"] == expected


def test_a_name_does_not_split_a_typed_possessive():
    caption = edit("a dog 's ball| rolls", prefix="a dog's", mention="Rex", keep_prefix=True)
    assert caption["generated_text"] == "a dog's ball rolls with Rex"


def test_things_have_no_punctuation():
    assert edit("A girl's hat| on grass,| near a beach.|")["things"] == ["girl", "hat", "grass", "beach"]


def test_a_capital_makes_a_known_word_a_name_unless_the_model_sees_that_thing():
    assert edit("a dog| near a daisy|", mention="Daisy")["generated_text"] == "a dog near a Daisy"
    assert edit("a dog| runs", mention="Daisy", fits=False)["generated_text"] == "Daisy runs"


def test_a_label_replaces_what_the_photo_is_of():
    caption = edit("a man| holding a guitar|", mention="oud", main_thing="guitar")
    assert caption["generated_text"] == "a man holding an oud"


def test_a_name_keeps_its_nouns_box_and_both_are_things():
    caption = edit("a small dog| in a t shirt| playing tennis| in front| of a city| street|", mention="Rex")
    assert caption["words"][0] == {"word": "Rex", "probability": 0.125, "box": {"xmin": 2}}
    assert caption["things"] == ["Rex", "dog", "t-shirt", "tennis", "city street"]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("a woman| holds her son| next to her", "a person holds their child next to them"),
        ("a man| and a woman| sit", "two people sit"),
        ("a young boy| and girl| play", "two young children play"),
        ("men| and women| watch an old lady|", "people watch an old person"),
        ("a man| in a cowboy hat| hugs a woman|", "a person in a cowboy hat hugs another person"),
        ("a policeman| on a horse", "an officer on a horse"),
    ],
)
def test_gender_is_not_guessed(marked, expected):
    assert edit(marked, gender_neutral=True)["generated_text"] == expected


@pytest.mark.parametrize(
    "pair", ["dog dogs", "bus buses", "puppy puppies", "knife knives", "person people", "woman women"]
)
def test_plurals(pair):
    assert set(pair.split()) <= with_plurals(pair.split()[0].upper())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sentence": "no"}, "true or false"),
        ({"length": "medium"}, "'short' or 'long'"),
        ({"min_confidence": float("nan")}, "from 0 to 1"),
        ({"trigger": 3}, "trigger must be a string"),
        ({"mention": [" "]}, "1 to 200 characters"),
        ({"mention": list("abcde")}, "at most 4"),
        ({"mention": "red dogs", "exclude": "Dog"}, "both mentioned and excluded"),
        ({"mention": "Rex=okapi"}, "'okapi' must be a word of the model's vocabulary"),
        ({"mention": "red dog", "max_new_tokens": 1}, "more tokens than max_new_tokens"),
        ({"length": "long", "do_sample": True}, "need the beam search"),
    ],
)
def test_wrong_options_are_named(captioner, pictures, options, message):
    with pytest.raises(ValueError, match=message):
        captioner(pictures[0], **options)


@pytest.fixture(scope="module")
def captioner(make_model, tiny_processor):
    return pipeline("image-to-text", model=make_model(), processor=tiny_processor, device="cpu", max_new_tokens=6)


def test_a_wide_constrained_search_finds_the_best_caption_with_the_phrases(make_model, tiny_processor, pictures):
    model, allowed, eos = make_model(), [5, 6, 7], 3
    features = model.get_visual_features(**tiny_processor.image_processor(pictures[0], return_tensors="pt"))
    texts = (text for size in range(5) for text in itertools.product(allowed, repeat=size))
    texts = [text for text in texts if "56" in (digits := "".join(map(str, text))) and "7" in digits]
    padded = torch.tensor([[2, *text, eos, 1][:6] for text in texts])
    scores = token_evidence(model, features, padded).log_probs.masked_fill(padded[:, 1:] == 1, 0).sum(1)
    found = model.generate(
        visual_features=features,
        required_phrases=[[5, 6], [7]],
        suppress_tokens=list(set(range(model.config.vocab_size)) - {eos, *allowed}),
        **{"num_beams": 3, "max_new_tokens": 5, "return_dict_in_generate": True},
    )
    assert found.sequences[0, 1:-1].tolist() == list(texts[scores.argmax()])
    assert found.sequences_scores[0].item() == pytest.approx(scores.max().item(), abs=1e-4)


def test_each_picture_of_a_batch_gets_its_own_mentions_as_it_would_alone(captioner, pictures):
    inputs = [
        {"images": picture, "mention": mention, "text": text}
        for picture, mention, text in zip(
            pictures, ["red dog", None, "Rex", "red dog"], ["", "a", "", "two big"], strict=True
        )
    ]
    options = {"mention": "grass", "num_return_sequences": 2, "output_scores": True}
    for item, captions in zip(inputs, captioner(inputs, batch_size=4, **options), strict=True):
        assert captions == [
            each | {"score": pytest.approx(each["score"], abs=1e-3)} for each in captioner(item, **options)
        ]
        for text in (caption["generated_text"] for caption in captions):
            assert ("grass" in text, (item["mention"] or "") in text, text.startswith(item["text"])) == (True,) * 3


@pytest.mark.parametrize("options", [{}, {"length_penalty": 1.0}])
def test_excluded_words_and_phrases_stay_out(captioner, pictures, options):
    def words(**more):
        return captioner(pictures[0], min_new_tokens=4, **options, **more)[0]["generated_text"].split()

    first, second, *_ = words()
    assert first not in words(exclude=first.upper())
    assert (first, second) not in itertools.pairwise(words(exclude=f"{first} {second}"))


def test_a_long_caption_repeats_nothing_and_ends_in_time_with_its_plain_score(make_model, tiny_processor, pictures):
    model = make_model()
    model.lm_head.weight.data *= 40  # sure enough of its words to go on
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, device="cpu", max_new_tokens=8)
    for picture in pictures[:2]:
        [caption] = captioner(picture, length="long", mention=["red dog", "red cat"], output_scores=True)
        words = caption["generated_text"].split()
        others = [word for word in words if word not in {*SMALL_WORDS, "red"}]
        assert (len(words) < 8, words[-1] in OPENING_WORDS, len(set(others))) == (True, False, len(others))
        assert ("red dog" in caption["generated_text"], "red cat" in caption["generated_text"]) == (True, True)
        inputs = tiny_processor(images=picture, text=caption["generated_text"], return_tensors="pt")
        loss = model(**inputs, labels=inputs["input_ids"]).loss.item()
        assert caption["score"] == pytest.approx(-loss * (len(words) + 1), abs=1e-2)


def test_a_model_with_names_is_led_to_a_mention_and_not_to_an_exclusion(make_model, tiny_processor, pictures):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
    backbone = {"backbone_config": AutoConfig.for_model("dinov2", **shape), "backbone_class_token": True}
    model = make_model(**backbone, num_names=4, names_per_image=1, fusion="grid_only", confidence_head=True)
    names = ["dog", "cat", "grass", "circle"]
    model.name_network.token_ids[:] = torch.tensor(tiny_processor.tokenizer.convert_tokens_to_ids(names))
    captioner = pipeline("image-to-text", model=model, processor=tiny_processor, device="cpu", max_new_tokens=4)
    read = []
    model.caption_generator.register_forward_pre_hook(lambda _, inputs: read.append(inputs[3].features))

    def copyable(**options):
        [caption] = captioner(pictures[0], min_confidence=0.5, **options)
        assert (caption["confidence"], caption["needs_review"]) == (0.25, True), "from the untrained head"
        assert all(word in caption["generated_text"] for word in options.get("mention", ()))
        return [read[-1].lead_ids.item(), read[-1].name_ids.item()]

    tokens = dict(zip(model.name_network.token_ids.tolist(), names, strict=True))
    lead = tokens[copyable()[0]]
    others = [name for name in names if name != lead][:2]
    assert [tokens[token] for token in copyable(mention=[*others, "okapi"])] == others
    assert copyable(exclude=[lead])[0] == NO_TOKEN
    model.name_network.is_familiar[:] = True
    assert copyable(mention=others[:1])[0] == NO_TOKEN


def test_without_a_calibration_confidence_is_the_mean_probability(captioner, pictures):
    [caption] = captioner(pictures[0], min_confidence=1, min_new_tokens=3, max_new_tokens=3, output_scores=True)
    assert caption["confidence"] == pytest.approx(torch.tensor(caption["score"] / 3).exp().item(), abs=1e-4)
    assert caption["needs_review"]
