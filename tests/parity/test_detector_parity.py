"""A converted detector computes the outputs and the loss that the authors' code computed."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForObjectDetection

from transformers_grit import GritImageProcessor
from transformers_grit.hub.releases import RELEASES

HERE = Path(__file__).parent


@torch.no_grad()
def test_outputs_and_every_loss_term(downloaded, tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps({f"thing {index}": index for index in range(1, 1849)}))
    folder = downloaded("detector", "--label-map", tmp_path / "labels.json")
    assert 0.95 < sum(path.stat().st_size for path in folder.iterdir()) / RELEASES[folder.name].folder_bytes <= 1
    model = AutoModelForObjectDetection.from_pretrained(folder, padded_batches=True)
    assert (model.config.id2label[0], model.config.id2label[1848]) == ("class_0", "thing 1848")

    tensors = load_file(HERE / "detector.expected.safetensors")
    expected = json.loads((HERE / "detector.expected.json").read_text())
    labels = [
        {"class_labels": torch.tensor(target["labels"]), "boxes": torch.tensor(target["boxes"])}
        for target in expected["targets"]
    ]
    prepare = lambda names: GritImageProcessor()([HERE / f"{name}.png" for name in names], return_tensors="pt")  # noqa: E731
    outputs = {
        "landscape": model(**prepare(["landscape"])),
        "batch": model(**prepare(expected["images"]), labels=labels),
    }
    computed = {f"{case}.logits": output.logits[:, :, ::50] for case, output in outputs.items()}
    computed |= {f"{case}.boxes": output.pred_boxes for case, output in outputs.items()}
    torch.testing.assert_close(computed, tensors, atol=1e-3, rtol=0)
    terms = {name: float(term) for name, term in outputs["batch"].loss_dict.items()}
    assert terms == pytest.approx(expected["terms"], rel=1e-4)
    assert float(outputs["batch"].loss) == pytest.approx(expected["loss"], rel=1e-4)
