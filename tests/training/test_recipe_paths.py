from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_recipe_without_its_data_names_all_that_is_missing(grit, tmp_path):
    (tmp_path / "data/objects365").mkdir(parents=True)
    [line] = grit("train", RECIPES / "detector-4ds.yaml").error.splitlines()
    for name in (
        "visual-genome",
        "coco",
        "open-images",
        "vgcocooiobjects_v1_class2ind.json",
        "coco/dataset_coco.json",
    ):
        assert f"{tmp_path / 'data' / name} (`" in line
    assert "objects365" not in line and not (tmp_path / "runs").exists()


def test_a_missing_model_is_named_with_the_data(grit):
    options = ["--data.path", "a.csv", "--data.images", "b", "--remember", "c", "--model.names", "d.txt"]
    [line] = grit("train", *options, "--model", "grit-coco").error.splitlines()
    for part in ("a.csv (`data`)", "b (`data.images`)", "c (`remember`)", "d.txt", "`grit download grit-coco`"):
        assert part in line
