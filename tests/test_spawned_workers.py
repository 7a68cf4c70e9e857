"""On macOS and Windows a loader's worker is spawned, and gets its data set by pickle."""

import pickle

import pytest
from torch.utils.data import DataLoader
from transformers import pipeline

from transformers_grit.training import DetectionRecipe, Recipe, train


@pytest.fixture
def spawned(monkeypatch):
    """What workers would get. The loaders then run on it in this process, which is quicker."""
    sent = []

    def loader(dataset, *arguments, num_workers, collate_fn, **options):
        sent.append(pickle.dumps((dataset, collate_fn)))
        dataset, collate_fn = pickle.loads(sent[-1])
        return DataLoader(dataset, *arguments, collate_fn=collate_fn, **options)

    for module in ("model.pipelines.base", "training.batches"):
        monkeypatch.setattr(f"transformers_grit.{module}.DataLoader", loader)
    return sent


@pytest.mark.parametrize("task", ["image-to-text", "image-feature-extraction", "object-detection"])
def test_a_pipelines_workers_do_not_get_the_model(task, tiny_folder, detector_folder, colour_data, spawned):
    run = pipeline(task, model=detector_folder if task == "object-detection" else tiny_folder)
    run.model.register_forward_hook(lambda *_: None)  # as transformers does on a backbone such as grit-mini's
    photos = [str(colour_data[0] / f"{index}.png") for index in range(2)]
    assert run(photos, num_workers=2) == [run(photo) for photo in photos]
    assert spawned


def test_trainings_workers_get_what_they_need(tiny_folder, detector_folder, colour_data, box_data, tmp_path, spawned):
    options = {"max_steps": 1, "batch_size": 2, "num_workers": 2, "augment": True}
    stream, boxes = {"path": colour_data[0], "streaming": True}, {"path": box_data, "validation_size": 0}
    validation = {"validation_data": colour_data[1], "max_validation_images": 2}
    train(Recipe(output_dir=tmp_path / "a", data=stream, model=tiny_folder, **validation, **options))
    train(DetectionRecipe(output_dir=tmp_path / "b", data=boxes, model=detector_folder, short_sides=64, **options))
    assert len(spawned) == 2
