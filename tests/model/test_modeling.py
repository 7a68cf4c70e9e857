import copy

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from transformers import AutoModelForImageTextToText

from transformers_grit import GritForCaptioning
from transformers_grit.model.configuration_grit import FUSIONS
from transformers_grit.model.network.extractor import GritExtractedFeatures

CAPTIONS = ["a red dog on the grass", "two cat", "a big blue square", "the photo of a dog"]
EMOTIONAL = {"grid_class_token": True, "grid_memory_slots": 2, "emotions": ["awe", "fear", "anger"]}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(**EMOTIONAL)


@pytest.fixture(scope="module")
def batch(tiny_processor, pictures):
    return tiny_processor(images=pictures, text=CAPTIONS, padding=True, return_tensors="pt")


@pytest.mark.parametrize("fusion", FUSIONS)
@torch.no_grad()
def test_an_image_gets_the_same_result_alone_and_in_a_batch(make_model, tiny_processor, pictures, batch, fusion):
    model = make_model(fusion=fusion, **({} if fusion == "regions_only" else EMOTIONAL))
    together = model(**batch).logits
    for row in range(3):
        alone = model(**tiny_processor(images=pictures[row], text=CAPTIONS[row], return_tensors="pt")).logits[0]
        torch.testing.assert_close(together[row, : len(alone)], alone, **CLOSE)


@torch.no_grad()
def test_the_switch_lets_padding_reach_the_backbone_as_training_does(make_model, batch):
    no_dropout = {"dropout": 0, "region_dropout": 0, "swin_drop_path": 0}
    padded = make_model(padded_batches=True)(**batch).logits
    assert not torch.allclose(padded, make_model()(**batch).logits, atol=1e-2)
    torch.testing.assert_close(padded, make_model(**no_dropout).train()(**batch).logits, **CLOSE)


@torch.no_grad()
def test_stored_features_stand_in_for_pixels(model, batch):
    stored = model.extractor(batch.pixel_values, batch.pixel_mask).unbatch()
    features = model.get_visual_features(extracted_features=GritExtractedFeatures.batch(stored[::-1]))
    logits = model(input_ids=batch.input_ids.flip(0), visual_features=features).logits
    real = batch.attention_mask.bool()
    torch.testing.assert_close(logits.flip(0)[real], model(**batch).logits[real], **CLOSE)


@torch.no_grad()
def test_cached_logits_equal_uncached(model, batch):
    features = model.get_visual_features(batch.pixel_values, batch.pixel_mask)
    cache, steps = None, []
    for tokens in batch.input_ids.split([3, 1, 2, 2], dim=1):
        output = model(input_ids=tokens, visual_features=features, cache=cache, use_cache=True)
        cache = output.cache
        steps.append(output.logits)
    expected = model(input_ids=batch.input_ids, visual_features=features).logits
    torch.testing.assert_close(torch.cat(steps, 1), expected, **CLOSE)


@pytest.mark.parametrize("image_index", [None, [1, 0, 1, 1]])
@torch.no_grad()
def test_several_captions_share_an_image(model, batch, image_index):
    rows = image_index or [0, 0, 1, 1]
    text = {"labels": batch.input_ids, "emotion_labels": torch.tensor([0, 2, -100, 1])}
    index = None if image_index is None else torch.tensor(image_index)
    shared = model(batch.pixel_values[:2], batch.pixel_mask[:2], image_index=index, **text)
    repeated = model(batch.pixel_values[rows], batch.pixel_mask[rows], **text)
    torch.testing.assert_close((shared.logits, shared.loss), (repeated.logits, repeated.loss), **CLOSE)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("padding_label", [1, -100])
@torch.no_grad()
def test_the_loss_is_the_mean_over_real_tokens(model, tiny_processor, pictures, side, padding_label):
    features = model.get_visual_features(**tiny_processor(images=pictures[0], return_tensors="pt"))
    losses = []
    for caption in CAPTIONS:
        ids = tiny_processor(text=caption, return_tensors="pt").input_ids
        logits = model(input_ids=ids, visual_features=features).logits
        losses.append(F.cross_entropy(logits[0, :-1], ids[0, 1:], reduction="none"))
    text = tiny_processor(text=CAPTIONS, padding=True, padding_side=side, return_tensors="pt")
    labels = text.input_ids.masked_fill(text.attention_mask == 0, padding_label)
    expected = torch.cat(losses).mean()
    torch.testing.assert_close(model(**text, labels=labels, visual_features=features).loss, expected)
    torch.testing.assert_close(model(labels=labels, visual_features=features).loss, expected)


@torch.no_grad()
def test_the_emotion_loss_is_added(model, batch):
    emotions = torch.tensor([0, 2, -100, 1])
    plain = model(**batch, labels=batch.input_ids)
    output = model(**batch, labels=batch.input_ids, emotion_labels=emotions)
    torch.testing.assert_close(output.loss, plain.loss + F.cross_entropy(plain.emotion_logits, emotions))
    nothing = model(**batch, labels=torch.full_like(batch.input_ids, -100), emotion_labels=torch.full((4,), -100))
    assert nothing.loss == 0


@pytest.mark.parametrize("fusion", FUSIONS)
@torch.no_grad()
def test_the_returned_weights_are_those_that_attention_applies(make_model, batch, monkeypatch, fusion):
    model, attend, applied = make_model(fusion=fusion), F.scaled_dot_product_attention, []
    features = model.get_visual_features(batch.pixel_values[:2], batch.pixel_mask[:2])
    inputs = {"visual_features": features, "input_ids": batch.input_ids, "attention_mask": batch.attention_mask}
    output = model(**inputs, output_attentions=True)

    def spy(queries, keys, values, **options):
        weights = attend(queries, keys, torch.eye(keys.shape[2]).expand(*keys.shape[:2], -1, -1), **options)
        applied.append(torch.cat([image.unflatten(1, (-1, 8)).transpose(0, 1) for image in weights]))
        return attend(queries, keys, values, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    torch.testing.assert_close(output.logits, model(**inputs).logits, **CLOSE)
    returned = []
    for layer, own, cross in zip(
        model.caption_generator.layers, output.attentions, output.cross_attentions, strict=True
    ):
        assert cross.shape == (4, 2, 8, sum(states.shape[1] for states in features.sets().values()))
        returned += [
            own,
            *(cross if k == "both" else cross[..., features.columns(k)] for k in layer.fusion.attentions),
        ]
    torch.testing.assert_close(returned, applied, **CLOSE)


def gradients(model, batch, **inputs):
    torch.manual_seed(0)
    model.train()(**batch, labels=batch.input_ids, **inputs).loss.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}


@pytest.mark.parametrize("fusion", FUSIONS)
def test_all_but_the_detached_boxes_get_a_gradient(make_model, batch, fusion):
    emotional = fusion != "regions_only"
    model = make_model(fusion=fusion, **(EMOTIONAL if emotional else {}))
    reached = gradients(model, batch, emotion_labels=torch.tensor([0, 1, 2, 0]) if emotional else None)
    assert reached.keys() == {n for n, _ in model.named_parameters() if "box_heads" not in n and "reference" not in n}
    assert max(gradient.abs().max() for gradient in reached.values()) < 20  # padding must not make any explode


def test_activation_checkpointing_recomputes_and_keeps_the_gradients(make_model, batch):
    model, calls = make_model(), []
    model.activation_checkpointing_enable()
    model.extractor.backbone.stages[0].blocks[0].fc1.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gradients(model, batch), gradients(make_model(), batch))
    assert len(calls) == 2


@pytest.mark.parametrize("source", ["new", "missing from a folder"])
def test_every_parameter_starts_as_designed(model, tmp_path, request, source):
    if source != "new":
        model.config.save_pretrained(tmp_path)
        save_file({"lm_head.weight": model.lm_head.weight.data}, tmp_path / "model.safetensors", {"format": "pt"})
    # Uninitialised memory then shows as NaN. A patched `torch.empty` could stay in PyTorch's cached list of
    # constructors, and every later `from_pretrained` would build on the CPU and draw random numbers.
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert torch.empty(1).isnan()
    model = GritForCaptioning(model.config) if source == "new" else GritForCaptioning.from_pretrained(tmp_path)
    assert [name for name, parameter in model.named_parameters() if not parameter.isfinite().all()] == []
    regions = model.extractor.region_network
    attention = regions.layers[1].cross_attention
    offsets = attention.sampling_offsets.bias.view(2, 4, 4, 2)
    assert offsets[:, 3, :, 0].tolist() == [[1, 2, 3, 4], [-1, -2, -3, -4]]
    assert not attention.sampling_offsets.weight.any()
    assert not attention.attention_weights.weight.any()
    assert [head.layers[2].bias.tolist() for head in regions.box_heads] == [[0, 0, -2, -2], [0, 0, 0, 0]]
    assert not regions.box_heads[0].layers[2].weight.any()
    assert model.extractor.backbone.stages[3].blocks[0].fc1.weight.std().item() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(model, batch, dtype):
    half = copy.deepcopy(model).to(dtype)
    with torch.no_grad():
        expected, logits = model(**batch).logits, half(**batch).logits
    assert logits.dtype == dtype
    torch.testing.assert_close(logits.float(), expected, atol=0.15, rtol=0)
    assert len(half.generate(batch.pixel_values, batch.pixel_mask, max_new_tokens=3)) == 4

    mixed = copy.deepcopy(model)
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(mixed(**batch).logits.float(), expected, atol=0.15, rtol=0)
        loss = mixed.train()(**batch, labels=batch.input_ids).loss
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in mixed.parameters() if parameter.grad is not None)


def test_a_batch_of_65(model):
    pixels = torch.randn(65, 3, 8, 72)
    captions = model.generate(pixels, max_new_tokens=3, min_new_tokens=3)
    assert torch.equal(captions[64:], model.generate(pixels[64:], max_new_tokens=3, min_new_tokens=3))


@pytest.mark.parametrize("size", [(1, 1), (1, 640), (384, 1), (13, 97)])
@torch.no_grad()
def test_any_picture_size(make_model, size):
    logits = make_model(hidden_size=64)(torch.randn(1, 3, *size), input_ids=torch.tensor([[2]])).logits
    assert logits.isfinite().all()


@torch.no_grad()
def test_a_grown_vocabulary_keeps_the_old_logits_through_saving(model, batch, tmp_path):
    grown, words = copy.deepcopy(model), model.config.vocab_size
    grown.resize_token_embeddings(words + 3)
    grown.save_pretrained(tmp_path)
    loaded = AutoModelForImageTextToText.from_pretrained(tmp_path)
    output, expected = loaded(**batch), model(**batch)
    assert output.logits.shape[-1] == words + 3
    torch.testing.assert_close(output.logits[..., :words], expected.logits)
    torch.testing.assert_close(output.emotion_logits, expected.emotion_logits)
    assert loaded.generation_config.suppress_tokens == model.generation_config.suppress_tokens


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixel_values": None}, "needs an image"),
        ({"pixel_values": torch.zeros(3, 8, 8)}, r"must be \(batch, 3"),
        ({"pixel_mask": torch.ones(4, 2, 2)}, "pixel_mask must be"),
        ({"pixel_mask": torch.zeros(4, 96, 160)}, "1 must mark the real pixels"),
        ({"input_ids": None}, "call generate"),
        ({"input_ids": torch.full((3, 8), 2)}, "3 captions don't divide among 4 images"),
        ({"labels": torch.full((4, 2), 2)}, r"labels is \(4, 2\)"),
        ({"inputs_embeds": torch.zeros(4, 2, 32)}, "no inputs_embeds"),
        ({"emotion_labels": torch.zeros(4, dtype=torch.long)}, "no config.emotions"),
    ],
)
def test_wrong_inputs_are_explained(make_model, batch, change, message):
    with pytest.raises(ValueError, match=message):
        make_model()(**{**batch, **change})
