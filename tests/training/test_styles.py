import json

import pytest
from transformers import pipeline

from transformers_grit.hub.loading import load_captioner
from transformers_grit.training import Recipe, train

CAPTIONS = {
    "short": "a square",
    None: "the big square is on the green grass",
    "long": "a photo of two small dogs and a cat in the left circle",
}


def trained(start, photos, folder, **keys):
    rows = [{"image": str(photo), "captions": list(CAPTIONS.values())} for photo in sorted(photos.glob("*.png"))[:3]]
    folder.mkdir()
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"path": folder / "captions.jsonl", "validation_size": 0}
    frozen = {"freeze": ["extractor"], "cache_features": True, "learning_rate": 5e-3, "vocabulary": {"min_count": 1}}
    return train(Recipe(output_dir=folder / "run", data=[data], model=str(start), **frozen, **keys))


@pytest.mark.parametrize("start", ["tiny_folder", "names_folder"])
def test_lengths_are_learned_and_last_only_while_they_are_trained(request, start, colour_data, tmp_path):
    styled = trained(request.getfixturevalue(start), colour_data[0], tmp_path / "a", learn_lengths=True, epochs=100)
    captioner = pipeline("image-to-text", model=str(styled))
    for length, caption in CAPTIONS.items():
        assert captioner(colour_data[0] / "0.png", length=length) == [{"generated_text": caption}]
    assert set(captioner.model.config.styles.values()) < set(captioner.model.generation_config.suppress_tokens)

    model, _ = load_captioner(str(trained(styled, colour_data[0], tmp_path / "b", epochs=1)))
    assert model.config.styles is None
