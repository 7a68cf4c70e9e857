import pytest
import torch

from transformers_grit import GritConfig
from transformers_grit.model.network.extractor import GritExtractedFeatures
from transformers_grit.training import DetectionRecipe, train
from transformers_grit.training.input_dropout import InputDropout

VIT = {"model_type": "dinov2"}


@pytest.fixture
def numbered():
    """Two images of nine cells and eight regions, each filled with its number. The second has three real cells."""
    torch.manual_seed(0)
    grid, regions = (torch.arange(1.0, count + 1)[None, :, None].expand(2, -1, 200) for count in (9, 8))
    return GritExtractedFeatures(grid, torch.arange(9) < torch.tensor([[9], [3]]), regions)


@pytest.mark.parametrize("class_token", [False, True])
def test_each_image_loses_its_share_of_the_real_features(numbered, class_token):
    config = GritConfig(backbone_config=VIT, backbone_class_token=class_token)
    draws = [InputDropout(features=0.5).of_features(numbered, config) for _ in range(20)]
    for grid, mask, regions in draws:
        assert len(grid[0, :, 0].unique()) == grid.shape[1] == 5
        assert mask[0].all()
        assert mask[1].sum() == 2
        assert set(grid[1, mask[1], 0].tolist()) < {1, 2, 3}
        assert len(regions[0, :, 0].unique()) == regions.shape[1] == 4
    assert all(grid[0, 0, 0] == 1 for grid, _, _ in draws) == class_token
    assert len(torch.cat([regions for _, _, regions in draws]).unique()) == 8


def test_an_image_loses_the_same_channels_throughout(numbered):
    grid, _, regions = InputDropout(channels=0.25).of_features(numbered, GritConfig())
    for states, original in ((grid, numbered.grid), (regions, numbered.regions)):
        lost = states == 0
        assert torch.equal(lost.all(1), lost.any(1))
        assert not torch.equal(lost[0], lost[1])
        assert lost.float().mean() == pytest.approx(0.25, abs=0.08)
        torch.testing.assert_close(states[~lost], original[~lost] / 0.75)


def test_words_become_padding_but_never_the_first():
    torch.manual_seed(0)
    config, words = GritConfig(), torch.full((100, 10), 7)
    hidden = InputDropout(words=0.3).of_words(words, config) == config.pad_token_id
    assert not hidden[:, 0].any()
    assert hidden[:, 1:].float().mean() == pytest.approx(0.3, abs=0.05)
    assert (words == 7).all()


@pytest.mark.parametrize("key", ["hide_features", "hide_channels", "hide_words"])
def test_a_recipes_key_changes_training_and_not_validation(make_recipe, read_log, baseline, tmp_path, key):
    runs = {baseline: 0, tmp_path / "hidden": 0.5}
    for folder, share in runs.items():
        train(
            make_recipe(folder, {"dropout": 0}, freeze="extractor", max_steps=1, learning_rate=1e-12, **{key: share})
        )
    [plain], [hidden] = (read_log(folder, "train") for folder in runs)
    assert plain["loss"] != pytest.approx(hidden["loss"], rel=1e-4)
    assert read_log(baseline, "validation") == read_log(tmp_path / "hidden", "validation")


def test_a_detector_has_nothing_to_hide():
    with pytest.raises(ValueError, match="are for a captioner"):
        DetectionRecipe(output_dir="out", data="boxes.json", hide_features=0.5)
