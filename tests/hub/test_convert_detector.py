import json
from pathlib import Path

import pytest
import torch

from transformers_grit.hub.convert import convert_checkpoint, convert_detector_weights
from transformers_grit.hub.release_files import read_names

KEYS = json.loads((Path(__file__).parents[1] / "parity/detector.keys.json").read_text())
ATTRIBUTE_HEAD = {
    "od_cls_embed.weight": (1850, 8),
    "attr_linear1.weight": (16, 520),
    "attr_linear1.bias": (16,),
    "attr_linear2.weight": (400, 16),
    "attr_linear2.bias": (400,),
}


@pytest.fixture
def weights():
    return {key: torch.zeros(()).expand(shape) for key, (shape, _) in KEYS.items() if "position_index" not in key}


def test_the_attribute_head(weights):
    head = {name: torch.randn(shape) for name, shape in ATTRIBUTE_HEAD.items()}
    model = convert_detector_weights(weights | {f"attr_head.{name}": tensor for name, tensor in head.items()})
    assert len(model.config.attributes) == 400
    regions, logits = torch.randn(5, 512), torch.randn(5, 1849)
    joined = torch.cat([regions, head["od_cls_embed.weight"][logits.argmax(-1)]], dim=1)
    hidden = (joined @ head["attr_linear1.weight"].T + head["attr_linear1.bias"]).relu()
    expected = hidden @ head["attr_linear2.weight"].T + head["attr_linear2.bias"]
    torch.testing.assert_close(model.detection_heads.attribute_head(regions, logits), expected, atol=1e-3, rtol=1e-4)


def test_wrong_keys_are_named_as_in_the_file(weights):
    weights["det_module.extra"] = weights.pop("det_module.class_embed.6.bias")
    with pytest.raises(
        ValueError, match=r"(?s)unknown keys: det_module.extra.*missing keys: det_module.class_embed.6.bias"
    ):
        convert_detector_weights(weights)


def test_a_detector_takes_no_vocabulary(tmp_path):
    torch.save({"model": {"det_module.level_embed": torch.ones(1)}}, tmp_path / "detector.pth")
    (tmp_path / "vocab.json").write_text(json.dumps({"itos": ["<unk>", "<pad>", "<bos>", "<eos>"]}))
    with pytest.raises(ValueError, match="holds a detector"):
        convert_checkpoint(tmp_path / "detector.pth", tmp_path / "vocab.json", tmp_path / "out")


@pytest.mark.parametrize("content", [{"cat": 1, "dog": 2}, {"2": "dog", "1": "cat"}, ["class_0", "cat", "dog"]])
def test_forms_of_a_label_map(tmp_path, content):
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert read_names(tmp_path / "labels.json", 3, "class") == ["class_0", "cat", "dog"]
    with pytest.raises(ValueError, match="but the checkpoint has 4"):
        read_names(tmp_path / "labels.json", 4, "class")


def test_vinvls_label_map(real_data):
    assert read_names(real_data / "formats/vgcocooiobjects_v1_class2ind.json", 1849, "class")[:3] == [
        "class_0",
        "ad",
        "adult",
    ]
