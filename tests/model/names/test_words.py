"""Each word's probability and box."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ImageColor
from torch.nn import functional as F
from transformers import BertTokenizer, pipeline

from transformers_grit.model.names.words import TokenEvidence, describe_words, most_attended, token_evidence
from transformers_grit.model.pictures.drawing import COLOURS, draw_words

OPTIONS = {"min_new_tokens": 4, "max_new_tokens": 4, "output_words": True, "output_scores": True}


def captioner_of(model, processor):
    return pipeline("image-to-text", model=model, processor=processor, device="cpu", **OPTIONS)


@pytest.mark.parametrize("fusion", ["parallel", "sequential_grid_first", "concatenated", "regions_only", "grid_only"])
def test_words_spell_the_caption_and_multiply_to_its_score(make_model, tiny_processor, pictures, fusion):
    captioner = captioner_of(make_model(fusion=fusion), tiny_processor)
    for picture, captions in zip(pictures, captioner(pictures, batch_size=4, num_return_sequences=2), strict=True):
        for caption, alone in zip(captions, captioner(picture, num_return_sequences=2), strict=True):
            words = caption["words"]
            assert " ".join(word["word"] for word in words) == caption["generated_text"]
            assert sum(math.log(word["probability"]) for word in words) == pytest.approx(caption["score"], abs=1e-3)
            assert [word["box"] for word in words] == [word["box"] for word in alone["words"]]
            assert all((word["box"] is None) == (fusion == "grid_only") for word in words)


@torch.no_grad()
def test_the_weights_are_those_that_attention_applies(make_model, tiny_processor, pictures, monkeypatch):
    model = make_model(fusion="regions_only")
    features = model.get_visual_features(**tiny_processor(images=pictures[:2], return_tensors="pt"))
    attend, applied = F.scaled_dot_product_attention, []

    def spy(queries, keys, values, **options):
        if keys.shape[2] == model.config.num_queries:
            applied.append(attend(queries, keys, torch.eye(6).expand(*keys.shape[:2], 6, 6)).mean(1))
        return attend(queries, keys, values, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    sequences = torch.randint(4, 20, (4, 5))
    model(visual_features=features, input_ids=sequences[:, :-1])
    evidence = token_evidence(model, features, sequences)
    torch.testing.assert_close(evidence.attention, torch.stack(applied).mean(0).view(4, 4, 6))


def test_threads_keep_their_own_options(make_model, tiny_processor, pictures):
    captioner = captioner_of(make_model(), tiny_processor)

    def caption(number):
        return captioner(pictures[number % 4], output_words=number % 2 == 0, num_beams=1 + number % 3)

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(caption, range(6))) == list(map(caption, range(6)))


def test_threads_can_share_a_pipeline(make_model, tiny_processor, pictures):
    captioner = captioner_of(make_model(), tiny_processor)
    together = threading.Barrier(2)

    def wait(*_):
        together.wait(60)

    layer = captioner.model.caption_generator.layers[0]
    layer.register_forward_hook(lambda *_: None)  # so that the same, plain decoder runs
    expected = [captioner(picture) for picture in pictures[:2]]
    layer.register_forward_hook(wait)  # both are always within the same layer
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(captioner, pictures[:2])) == expected


def test_boxes_are_the_regions_in_the_originals_pixels(make_model, tiny_processor, pictures):
    model, photo = make_model(), pictures[0].resize((1280, 960))
    [caption] = captioner_of(model, tiny_processor)(photo, text="two red")
    boxes = model.extractor.region_states(**tiny_processor(images=photo, return_tensors="pt")).boxes[-1][0]
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1).clamp(0, 1)
    regions = corners * torch.tensor([1280, 960] * 2)
    assert len(caption["words"]) == 6
    for word in caption["words"]:
        assert (regions - torch.tensor(list(word["box"].values()))).abs().amax(1).min() < 0.6


def test_regions_on_one_object_pool_their_attention():
    corners = torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60], [50, 50, 60, 61], [5, 5, 5, 5]])
    assert most_attended(corners, torch.tensor([0.4, 0.35, 0.25, 0])) == 1
    assert most_attended(corners, torch.tensor([0.1, 0.1, 0.1, 0.7])) == 3


def test_sub_words_are_joined():
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog", "##s", "run"]
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)})
    attention = torch.tensor([[0.6, 0.4], [0.1, 0.9], [0.8, 0.2], [0, 1], [0, 1]])
    evidence = TokenEvidence(torch.tensor([0.5, 0.4, 0.3, 0.9, 0.1]).log(), attention)
    words = describe_words(tokenizer, torch.tensor([2, 5, 6, 7, 3, 0]), evidence, torch.arange(8.0).view(2, 4))
    assert [(word["word"], word["probability"], word["box"]["xmin"]) for word in words] == [
        ("dogs", pytest.approx(0.2), 4),
        ("run", pytest.approx(0.3), 0),
    ]


def test_a_drawing_has_the_box_where_it_belongs(make_model, tiny_processor, pictures):
    words = [{"word": "dog", "box": {"xmin": 32, "ymin": 24, "xmax": 64, "ymax": 48}}, {"word": "a", "box": None}]
    is_box = (np.asarray(draw_words(pictures[0], words))[:600] == ImageColor.getrgb(COLOURS[0])).all(-1)
    rows, columns = is_box.nonzero()
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (200, 150, 400, 300)
    [caption] = captioner_of(make_model(), tiny_processor)(pictures[0], output_words=False, draw=True)
    assert caption["image"].tobytes() == draw_words(pictures[0], caption["words"]).tobytes()
