import copy
import itertools

import pytest
import torch
from transformers import AutoConfig, pipeline

from transformers_grit import GritTokenizer
from transformers_grit.model.names.name_network import NO_TOKEN
from transformers_grit.model.names.words import token_evidence
from transformers_grit.model.search.lexicon import Lexicon
from transformers_grit.model.search.nouns import read_caption
from transformers_grit.model.search.sentences import OPENING_WORDS, SMALL_WORDS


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
        ({"mention": "red dog", "exclude": "cat, dogs"}, "both mentioned and excluded"),
        ({"num_beams": 1000, "max_new_tokens": 1024}, "product of beams and tokens is 1024000; the limit is 32768"),
        ({"do_sample": True, "num_return_sequences": 1000, "max_new_tokens": 1024}, "product of beams and tokens"),
        ({"num_beams": 16, "text": "dog " * 1000}, "product of beams and the prefix's tokens"),
        ({"num_beams": 16, "max_new_tokens": 1024, "mention": "big red dog"}, "product of beams and tokens"),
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
    assert {first, second}.isdisjoint(words(exclude=f"{first}, {second};"))


def test_exclusions_that_do_less_than_they_seem_to_are_named(captioner, pictures, caplog):
    captioner(pictures[0], exclude=["dogs", "okapi", "grass dog"])
    unknown, phrase = caplog.messages
    assert unknown == "Excluding 'okapi' has no effect: the model has no such word."
    assert "not its words: 'grass dog'" in phrase


def test_a_name_needs_no_beam_search_unless_its_noun_is_given(captioner, pictures):
    assert "Rex" in captioner(pictures[0], mention="Rex", do_sample=True)[0]["generated_text"]
    with pytest.raises(ValueError, match="need the beam search"):
        captioner(pictures[0], mention="Rex=dog", do_sample=True)


@pytest.fixture(scope="module")
def stylist(make_model, tiny_processor):
    processor = copy.deepcopy(tiny_processor)
    processor.tokenizer.add_tokens(["<long>"], special_tokens=True)
    style = len(processor.tokenizer) - 1
    model = make_model(vocab_size=style + 1, styles={"long": style})
    model.generation_config.update(suppress_tokens=[0, 1, 2, 4, style], min_new_tokens=3, max_new_tokens=5)
    return pipeline("image-to-text", model=model, processor=processor, device="cpu")


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"mention": "red dog"}])
def test_a_learned_style_starts_from_its_token_and_has_plain_scores(stylist, pictures, options):
    model, processor, prefixes = stylist.model, stylist.processor, ["", "two big"]
    outputs = {"output_scores": True, "output_words": True, "min_confidence": 0}
    found = stylist(pictures[:2], batch_size=2, text=prefixes, length="long", **outputs, **options)
    for picture, prefix, [caption] in zip(pictures, prefixes, found, strict=False):
        text, start = caption["generated_text"], len(prefix.split())
        assert (text.startswith(prefix), options.get("mention", "") in text) == (True, True)
        ids = torch.tensor([[model.config.styles["long"], *processor.tokenizer.encode(text)[1:]]])[:, : start + 6]
        features = model.get_visual_features(**processor.image_processor(picture, return_tensors="pt"))
        [log_probs] = token_evidence(model, features, ids).log_probs
        assert caption["score"] == pytest.approx(log_probs[start:].sum().item(), abs=1e-3)
        assert caption["confidence"] == pytest.approx(log_probs[start:].mean().exp().item(), abs=1e-4)
        probabilities = [word["probability"] for word in caption["words"]]
        assert probabilities == pytest.approx(log_probs[: len(text.split())].exp().tolist(), abs=1e-4)


def test_only_a_length_that_the_model_has_not_learned_is_rewarded(stylist, pictures):
    inputs = stylist.processor(images=pictures[0], text="<long>", return_tensors="pt")
    [ids] = stylist.model.generate(**inputs)
    assert ids[0] == stylist.model.config.styles["long"]
    text = stylist.processor.decode(ids, skip_special_tokens=True)
    assert stylist(pictures[0], length="long") == [{"generated_text": text}]
    with pytest.raises(ValueError, match="need the beam search"):
        stylist(pictures[0], length="short", do_sample=True)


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


def test_a_model_with_names_lists_only_those_as_things():
    tokenizer = GritTokenizer().with_words(["a", "dog", "in", "the", "kitchen", "near", "toilet", "toilets", "trick"])
    ids = tokenizer.encode("a dog trick near the kitchen toilets in a trick")
    reading = read_caption(Lexicon(tokenizer), ids, torch.zeros(len(ids) - 1, len(tokenizer)), {"dog", "toilet"}, "")
    assert [thing.name for thing in reading.things] == ["dog", "toilets", ""]


def test_without_a_calibration_confidence_is_the_mean_probability(captioner, pictures):
    [caption] = captioner(pictures[0], min_confidence=1, min_new_tokens=3, max_new_tokens=3, output_scores=True)
    assert caption["confidence"] == pytest.approx(torch.tensor(caption["score"] / 3).exp().item(), abs=1e-4)
    assert caption["needs_review"]
