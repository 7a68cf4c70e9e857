import pytest
import torch
from transformers import AutoModel, pipeline

from transformers_grit import GritModel


def test_auto_model_gives_what_the_generator_attends_to(tiny_folder, make_model, tiny_processor, pictures):
    model, report = AutoModel.from_pretrained(tiny_folder, output_loading_info=True)
    assert type(model) is GritModel and not any(report.values())
    inputs = tiny_processor(images=pictures, return_tensors="pt")
    with torch.no_grad():
        output, expected = model(**inputs), make_model().get_visual_features(**inputs)
    torch.testing.assert_close(output.grid_features, expected.grid)
    torch.testing.assert_close(output.last_hidden_state, torch.cat([expected.grid, expected.regions], 1))
    assert output.boxes.shape == (4, 6, 4) and 0 <= output.boxes.min() < output.boxes.max() <= 1


def test_a_detector_gives_its_regions_and_saves_them(detector_folder, tiny_processor, pictures, tmp_path):
    AutoModel.from_pretrained(detector_folder).save_pretrained(tmp_path)
    model, report = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    output = model(**tiny_processor(images=pictures[0], return_tensors="pt"))
    assert not any(report.values()) and output.grid_features is None
    assert torch.equal(output.last_hidden_state, output.region_features)


@pytest.mark.parametrize("pool", [False, True])
def test_the_feature_pipeline_gives_the_same_alone_and_in_a_batch(tiny_folder, pictures, pool):
    extract = pipeline("image-feature-extraction", model=tiny_folder, pool=pool)
    together = extract(pictures, batch_size=4, return_tensors=True)
    for picture, features in zip(pictures, together, strict=True):
        torch.testing.assert_close(torch.tensor(extract(picture)), features, atol=1e-4, rtol=0)
        assert (features.ndim, len(features), features.shape[-1]) == (2 if pool else 3, 1, 32)


def test_log_probability_is_the_loss_of_a_caption(tiny_folder, make_model, tiny_processor, pictures):
    captions, expected = ["A dog.", "two red cat on the zebra", ""], []
    for caption in captions:
        inputs = tiny_processor(images=pictures[1], text=caption, return_tensors="pt")
        expected.append(-make_model()(**inputs, labels=inputs.input_ids).loss.item() * (inputs.input_ids.shape[1] - 1))
    captioner = pipeline("image-to-text", model=tiny_folder)
    assert captioner.log_probability(pictures[1], captions) == pytest.approx(expected, abs=1e-4)
    assert captioner.log_probability(pictures[1], captions[0]) == pytest.approx(expected[0], abs=1e-4)
    with pytest.raises(ValueError, match="must be a string"):
        captioner.log_probability(pictures[1], [None])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_detector_that_only_gives_word_boxes_gives_regions_too(names_folder, dtype):
    output = AutoModel.from_pretrained(names_folder, dtype=dtype)(torch.rand(1, 3, 64, 64))
    assert torch.equal(output.last_hidden_state, output.grid_features)
    assert output.region_features.shape[:2] == output.boxes.shape[:2]
