import copy
import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import (
    GenerationConfig,
    NoBadWordsLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    RepetitionPenaltyLogitsProcessor,
    SequenceBiasLogitsProcessor,
    SuppressTokensLogitsProcessor,
    TextIteratorStreamer,
)

from transformers_grit.model.generation_grit import PROCESSORS, generate_together
from transformers_grit.model.network.fusion import GritVisualFeatures

UNK, PAD, BOS, EOS, SPACE = range(5)
MASKED = [UNK, PAD, SPACE]
SCORED = {"return_dict_in_generate": True, "output_scores": True}
NO_OP = {
    "stopping_criteria": [lambda ids, scores, **_: torch.zeros(len(ids), dtype=torch.bool)]
}  # selects transformers' search
PATHS = [{}, {"num_beams": 1}, NO_OP, NO_OP | {"num_beams": 1}, {"do_sample": True}]


@pytest.fixture(scope="module")
def captioner(make_model):
    """A model that favours the masked tokens, and ends its captions at different steps."""

    @functools.cache
    def make(seed=0):
        model = make_model(seed)
        bias = torch.zeros(model.config.vocab_size)
        bias[MASKED], bias[BOS] = 3, -30
        model.lm_head.register_forward_hook(lambda module, args, logits: 3 * logits + bias)
        return model

    return make


def random_features(images=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    grid, regions = torch.randn(2, images, 4, 32, generator=generator)
    return GritVisualFeatures(grid, torch.arange(4) < 4 - torch.arange(images)[:, None], regions)


def one_image(features, row):
    return features.map(lambda part: part[row : row + 1])


def unpadded(sequences):
    return [[token for token in row if token != PAD] for row in sequences.tolist()]


@torch.no_grad()
def log_probs(models, features, rows):
    logits = [model(input_ids=torch.tensor(rows), visual_features=features).logits for model in models]
    return torch.stack(logits).log_softmax(-1).mean(0)


def naive_search(models, features, prefix, beams, longest, shortest=0, processor=lambda input_ids, scores: scores):
    """One pool of (score, tokens), with no cache and no early stop."""
    pool = [(0.0, [BOS, *prefix])]
    for step in range(longest):
        live = [beam for beam in pool if beam[1][-1] != EOS]
        pool = [beam for beam in pool if beam[1][-1] == EOS]
        read = [tokens for _, tokens in live]
        rows = processor(torch.tensor(read), log_probs(models, features, read)[:, -1]).tolist() if live else []
        for (score, tokens), row in zip(live, rows, strict=True):
            banned = MASKED + [EOS] * (step < shortest)
            pool += [(score + value, [*tokens, word]) for word, value in enumerate(row) if word not in banned]
        pool = sorted(pool, reverse=True)[:beams]
    return pool


@settings(max_examples=30)
@given(
    seeds=st.lists(st.integers(0, 2), min_size=1, max_size=2),
    prefixes=st.lists(st.lists(st.integers(5, 20), max_size=2), min_size=1, max_size=3),
    image_seed=st.integers(0, 99),
    counts=st.tuples(st.integers(1, 5), st.integers(1, 5)).map(sorted),
    lengths=st.tuples(st.integers(0, 3), st.integers(1, 8)).map(sorted).filter(lambda pair: pair[1]),
)
def test_the_search_equals_a_naive_one(captioner, seeds, prefixes, image_seed, counts, lengths):
    models, features = [captioner(seed) for seed in seeds], random_features(len(prefixes), image_seed)
    (returned, beams), (shortest, longest) = counts, lengths
    output = generate_together(
        models,
        [features] * len(models),
        torch.tensor([[BOS, *prefix, EOS] + [PAD] * (2 - len(prefix)) for prefix in prefixes]),
        num_beams=beams,
        num_return_sequences=returned,
        max_new_tokens=longest,
        min_new_tokens=shortest,
        return_dict_in_generate=True,
    )
    expected = [
        beam
        for row, prefix in enumerate(prefixes)
        for beam in naive_search(models, one_image(features, row), prefix, beams, longest, shortest)[:returned]
    ]
    assert unpadded(output.sequences) == [tokens for _, tokens in expected]
    assert output.sequences_scores.tolist() == pytest.approx([score for score, _ in expected], abs=1e-3)
    assert (output.sequences[:, 0] == BOS).all()


def by_last_token(input_ids, scores):
    return scores - (torch.arange(scores.shape[1]) + input_ids[:, -1:]) % 3


@pytest.mark.parametrize(
    ("options", "processor"),
    [
        ({"repetition_penalty": 3}, RepetitionPenaltyLogitsProcessor(3.0)),
        ({"no_repeat_ngram_size": 1}, NoRepeatNGramLogitsProcessor(1)),
        ({"bad_words_ids": (BAD := [[word] for word in range(5, 20)])}, NoBadWordsLogitsProcessor(BAD)),
        ({"sequence_bias": (BIAS := [[[EOS], 8.0], [[7], 4.0], [[7, 7], 30.0]])}, SequenceBiasLogitsProcessor(BIAS)),
        ({"logits_processor": [by_last_token]}, by_last_token),
    ],
    ids=["repetition_penalty", "no_repeat_ngram_size", "bad_words_ids", "sequence_bias", "logits_processor"],
)
def test_logits_processors_run_in_the_one_pool(captioner, options, processor):
    models, features = [captioner(0), captioner(1)], random_features()  # only our search takes an ensemble
    search = {"min_new_tokens": 0 if "sequence_bias" in options else 3, "max_new_tokens": 6, **SCORED}
    output = generate_together(models, [features] * 2, **search, **options)
    best = [
        naive_search(models, one_image(features, row), [], 5, 6, search["min_new_tokens"], processor)[0]
        for row in range(2)
    ]
    assert unpadded(output.sequences) == [tokens for _, tokens in best]
    assert output.sequences_scores.tolist() == pytest.approx([score for score, _ in best], abs=1e-3)
    assert unpadded(output.sequences) != unpadded(generate_together(models, [features] * 2, **search).sequences)


def test_beams_that_a_processor_leaves_no_word_end_empty(captioner):
    only_seven = [lambda ids, scores: scores.masked_fill(torch.arange(scores.shape[1]) != 7, -torch.inf)]
    options = {"logits_processor": only_seven, "max_new_tokens": 3, "num_return_sequences": 3, **SCORED}
    output = captioner().generate(visual_features=random_features(1), **options)
    assert unpadded(output.sequences)[0] == [BOS, 7, 7, 7]
    assert output.sequences_scores.isfinite().tolist() == [True, False, False]
    assert set(output.sequences.flatten().tolist()) == {BOS, 7, PAD}


@pytest.mark.parametrize("path", [{}, NO_OP])
def test_a_generation_config_switches_a_processor_on(make_model, monkeypatch, path):
    monkeypatch.setitem(PROCESSORS, "words_from", lambda first, _: SuppressTokensLogitsProcessor(range(first)))
    model = make_model()
    model.generation_config.words_from = 22
    generate = functools.partial(model.generate, visual_features=random_features(), max_new_tokens=6, **path)
    assert generate(words_from=False)[:, 1:].min() < 22 <= generate()[:, 1:].min()


@pytest.mark.parametrize("path", [{}, NO_OP])
@torch.no_grad()
def test_each_steps_attentions_and_states_are_those_of_forward(captioner, path):
    model, features, wanted = captioner(), random_features(), {"output_attentions": True, "output_hidden_states": True}
    search = {"input_ids": torch.tensor([[BOS, 5]]), "min_new_tokens": 4, "max_new_tokens": 4, **path}
    output = model.generate(visual_features=features, **search, **wanted, **SCORED)
    assert torch.equal(output.sequences, model.generate(visual_features=features, **search))
    whole = model(visual_features=features, input_ids=output.sequences[:, :-1], **wanted)
    for name in ["hidden_states", "attentions"] + ["cross_attentions"] * (not path):
        assert len(output[name]) == 4
        for step, layers in enumerate(output[name]):
            rows, read = output.beam_indices[:, step].long(), slice(step + 1 if step else 0, step + 2)
            expected = [layer[..., read, : step + 2 if name == "attentions" else None] for layer in whole[name]]
            torch.testing.assert_close([layer[rows] for layer in layers], expected, atol=1e-4, rtol=0)


def count_calls(module, run):
    calls = []
    with module.register_forward_hook(lambda _, args, output: calls.append(len(args[0]))):
        run()
    return calls


def test_the_search_stops_once_the_best_caption_has_ended(captioner):
    model, features = captioner(), random_features()
    ends = {"eos_token_id": list(range(5, model.config.vocab_size)), "suppress_tokens": [BOS, EOS]}
    assert count_calls(model.lm_head, lambda: model.generate(visual_features=features, **ends)) == [2 * 5]


@pytest.mark.parametrize("options", PATHS)
def test_visual_keys_are_computed_once_an_image(captioner, options):
    model = captioner()
    keys = model.caption_generator.layers[0].fusion.attentions["regions"].k_proj
    run = functools.partial(model.generate, visual_features=random_features(), min_new_tokens=3, **options)
    assert count_calls(keys, run) == [2]


@pytest.mark.parametrize("options", PATHS)
def test_masked_tokens_never_appear(captioner, options):
    generate = functools.partial(captioner().generate, visual_features=random_features(), **options)
    words = generate(min_new_tokens=8, max_new_tokens=8, suppress_tokens=[9])
    assert words.shape == (2, 9)
    assert not {*MASKED, 9} & set(words.flatten().tolist())
    assert set(MASKED) & set(generate(min_new_tokens=8, max_new_tokens=8, suppress_tokens=[]).flatten().tolist())


@pytest.mark.parametrize("options", [{}, NO_OP])
@pytest.mark.parametrize("prefixes", [None, [[BOS, 5, 6], [BOS, PAD, PAD]]])
def test_scores_are_plain_log_probabilities(captioner, options, prefixes):
    model, features = captioner(), random_features()
    input_ids = None if prefixes is None else torch.tensor(prefixes)
    output = model.generate(visual_features=features, input_ids=input_ids, num_return_sequences=3, **SCORED, **options)
    steps = model.compute_transition_scores(output.sequences, output.scores, output.beam_indices)
    for row, tokens in enumerate(unpadded(output.sequences)):
        expected = log_probs([model], one_image(features, row // 3), [tokens])[0, range(len(tokens) - 1), tokens[1:]]
        expected = expected[2:] if prefixes and row < 3 else expected
        torch.testing.assert_close(steps[row, : len(expected)], expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(steps.sum(1), output.sequences_scores, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({}, 21),
        ({"max_length": 6}, 6),
        ({"max_new_tokens": 60}, 61),
        ({"max_length": 6, "max_new_tokens": 2}, 3),
        ({"max_length": 6, "input_ids": torch.tensor([[BOS, 5, 6, EOS]])}, 6),
        ({"generation_config": GenerationConfig(max_length=7)}, 7),
        ({"generation_config": GenerationConfig(max_new_tokens=9), "max_length": 4}, 4),
    ],
)
@pytest.mark.parametrize("path", [{}, NO_OP])
def test_longest_length(captioner, options, length, path):
    sequences = captioner().generate(visual_features=random_features(1), suppress_tokens=[EOS], **options, **path)
    assert sequences.shape == (1, length)


@pytest.mark.parametrize("path", [{}, NO_OP])
def test_shortest_length(captioner, path):
    ends = {"eos_token_id": list(range(5, 20)), "suppress_tokens": [BOS, EOS], "num_beams": 2}
    generate = functools.partial(captioner().generate, visual_features=random_features(1), **ends, **path)
    assert generate().shape[1] < 9 <= generate(min_length=8).shape[1]


def test_a_stored_config_applies_and_is_left_alone(make_model):
    model = make_model()
    model.generation_config.update(max_length=5, min_length=5, num_return_sequences=2)
    before = copy.deepcopy(model.generation_config)
    assert model.generate(visual_features=random_features()).shape == (4, 5)
    assert model.generate(visual_features=random_features(), max_new_tokens=6, min_new_tokens=6).shape == (4, 7)
    assert model.generation_config == before


@pytest.mark.parametrize("options", [NO_OP, {"use_cache": False}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("prefixes", [None, [[BOS, 5, 6], [BOS, PAD, PAD]]])
def test_transformers_search_agrees_with_ours_where_the_pools_do_not_matter(captioner, options, prefixes):
    inputs = {"visual_features": random_features(), "input_ids": prefixes and torch.tensor(prefixes)}
    for search in ({"num_beams": 1}, {"min_new_tokens": 5, "max_new_tokens": 5, "num_return_sequences": 2}):
        expected = captioner().generate(**inputs, **search)
        assert torch.equal(captioner().generate(**inputs, **search, **options), expected)


def test_options_that_ask_for_nothing_keep_our_search(captioner):
    neutral = {"do_sample": False, "synced_gpus": False, "logits_processor": [], "streamer": None, "length_penalty": 0}
    members = [captioner()] * 2, [random_features()] * 2  # only our search takes an ensemble
    assert torch.equal(generate_together(*members, **neutral), captioner().generate(visual_features=members[1][0]))


def test_sampling(captioner):
    generate = functools.partial(captioner().generate, visual_features=random_features(), max_new_tokens=6)
    torch.manual_seed(0)
    samples = generate(do_sample=True, temperature=2.0, num_return_sequences=8)
    assert len(samples) == 16
    assert len(samples.unique(dim=0)) > 8
    assert torch.equal(generate(do_sample=True, top_k=1), generate(num_beams=1))


def test_streaming(captioner, tiny_processor):
    generate = functools.partial(captioner().generate, visual_features=random_features(1), min_new_tokens=4)
    streamer = TextIteratorStreamer(tiny_processor.tokenizer, skip_special_tokens=True)
    generate(streamer=streamer)
    assert "".join(streamer) == tiny_processor.decode(generate(num_beams=1)[0], skip_special_tokens=True)


def test_transformers_options_take_effect(captioner):
    generate = functools.partial(captioner().generate, visual_features=random_features(), min_new_tokens=12)
    for tokens in unpadded(generate(no_repeat_ngram_size=1, length_penalty=2.0, max_new_tokens=12)):
        assert len(set(tokens)) == len(tokens) == 13
    only_seven = generate(logits_processor=[lambda ids, scores: scores - 99 * (torch.arange(scores.shape[1]) != 7)])
    assert (only_seven[:, 1:13] == 7).all()
    stop_at_four = [lambda ids, scores, **_: torch.full((len(ids),), ids.shape[1] >= 4)]
    assert generate(stopping_criteria=stop_at_four).shape == (2, 4)


def test_the_processor_output_is_all_it_needs(captioner, tiny_processor, pictures):
    texts = ["A photo of", "", "two"]
    inputs = tiny_processor(images=pictures[:3], text=texts, padding=True, return_tensors="pt")
    captions = tiny_processor.batch_decode(captioner().generate(**inputs, min_new_tokens=1), skip_special_tokens=True)
    for picture, text, caption in zip(pictures, texts, captions, strict=False):
        alone = captioner().generate(**tiny_processor(picture, text, return_tensors="pt"), min_new_tokens=1)
        assert caption == tiny_processor.decode(alone[0], skip_special_tokens=True)
        assert caption.startswith(text.lower())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beam": 3}, "num_beam'"),
        ({"num_beams": 0}, "num_beams must be at least 1"),
        ({"num_beams": 99}, "more than the vocabulary"),
        ({"num_beams": 2, "num_return_sequences": 3}, r"num_return_sequences \(3\) is more"),
        ({"min_new_tokens": 30}, r"min_new_tokens \(30\) is more"),
        ({"max_length": 1}, r"max_length \(1\) must be more"),
        ({"input_ids": torch.full((3, 2), 5)}, "one for each of 2 images"),
    ],
)
def test_wrong_options_are_explained(captioner, options, message):
    with pytest.raises(ValueError, match=message):
        captioner().generate(visual_features=random_features(), **options)


def test_an_ensemble_says_what_it_can_not_do(captioner, make_model):
    features = [random_features()] * 2
    with pytest.raises(ValueError, match="has no do_sample"):
        generate_together([captioner(0), captioner(1)], features, do_sample=True)
    with pytest.raises(ValueError, match="returns no attentions"):
        generate_together([captioner(0), captioner(1)], features, output_attentions=True)
    with pytest.raises(ValueError, match="share a vocabulary"):
        generate_together([captioner(), make_model(vocab_size=30)], features)
