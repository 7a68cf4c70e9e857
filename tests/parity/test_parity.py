"""A converted checkpoint computes what the authors' code computed from it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline

from transformers_grit import quantize
from transformers_grit.hub.releases import RELEASES

HERE = Path(__file__).parent
PICTURES = {"batch": ["landscape", "portrait"]}
EOS = 3
WITHOUT_THE_PACKAGE = """
import json, sys

sys.modules["transformers_grit"] = None  # importing it now fails
from transformers import pipeline

print(json.dumps(pipeline("image-to-text", model="grit-coco", trust_remote_code=True)(sys.argv[1])))
"""


@pytest.fixture(scope="module", params=["caption-2022", "caption-2023"])
def release(request, downloaded):
    folder = downloaded(request.param)
    return (
        AutoModelForImageTextToText.from_pretrained(folder, padded_batches=True),
        AutoProcessor.from_pretrained(folder),
        load_file(HERE / f"{request.param}.expected.safetensors"),
        json.loads((HERE / f"{request.param}.expected.json").read_text()),
    )


def prepare(processor, case):
    return processor(images=[HERE / f"{name}.png" for name in PICTURES.get(case, [case])], return_tensors="pt")


def cut(sequences):
    rows = sequences[:, 1:].tolist()
    return [row[: row.index(EOS) + 1] if EOS in row else row for row in rows]


@torch.no_grad()
def test_every_expected_value(release):
    model, processor, tensors, cases = release
    levels, compared = [], {"input_ids"}
    hook = model.extractor.backbone.register_forward_hook(lambda module, args, output: levels.append(output))
    for case, expected in cases.items():
        inputs = prepare(processor, case)
        assert list(inputs.pixel_values.shape[2:]) == expected["size"]
        features = model.get_visual_features(**inputs)
        input_ids = tensors["input_ids"].expand(len(features.grid), -1)
        computed = {
            "pixels": inputs.pixel_values[:, :, ::16, ::16],
            "grid": features.grid[:, :, ::16],
            "regions": features.regions[:, :, ::16],
            "log_probs": model(visual_features=features, input_ids=input_ids).logits.log_softmax(-1)[:, :8, ::40],
            **{f"level{index}": level[:, ::64] for index, level in enumerate(levels.pop())},
        }
        for name in {f"{case}.{name}" for name in computed} & tensors.keys():
            value = computed[name.split(".")[1]]
            torch.testing.assert_close(
                value, tensors[name], atol=1e-3, rtol=0, msg=lambda text, n=name: f"{n}: {text}"
            )
            compared.add(name)

        assert cut(model.generate(visual_features=features, num_beams=1)) == expected["greedy"]
        assert cut(model.generate(visual_features=features)) == [beams[0] for beams in expected["beams"]]
        output = model.generate(visual_features=features, num_return_sequences=5, return_dict_in_generate=True)
        assert cut(output.sequences) == [beam for beams in expected["beams"] for beam in beams]
        scores = torch.tensor(expected["beam_log_probs"]).flatten()
        torch.testing.assert_close(output.sequences_scores, scores, atol=1e-3, rtol=0)
    hook.remove()
    assert compared == tensors.keys()


def test_by_default_a_batch_gives_each_picture_its_own_result(release, monkeypatch):
    model, processor, _, cases = release
    monkeypatch.setattr(model.config, "padded_batches", False)
    output = model.generate(**prepare(processor, "batch"), num_return_sequences=5, return_dict_in_generate=True)
    alone = [cases[name] for name in PICTURES["batch"]]
    assert cut(output.sequences) == [beam for case in alone for beam in case["beams"][0]]
    scores = torch.tensor([case["beam_log_probs"][0] for case in alone]).flatten()
    torch.testing.assert_close(output.sequences_scores, scores, atol=1e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("release", ["caption-2023"], indirect=True)
def test_every_decoder_reads_the_stored_position_table(release):
    """`test_every_expected_value` searches with the fused decoder. A hook on a layer calls for the plain one."""
    model, processor, _, cases = release
    features = model.get_visual_features(**prepare(processor, "portrait"))

    def check(captioner, tolerance):
        output = captioner.generate(visual_features=features, num_return_sequences=5, return_dict_in_generate=True)
        assert cut(output.sequences) == cases["portrait"]["beams"][0]
        assert output.sequences_scores.tolist() == pytest.approx(cases["portrait"]["beam_log_probs"][0], abs=tolerance)

    calls = []
    with model.caption_generator.layers[0].register_forward_hook(lambda *_: calls.append(1)):
        check(model, 1e-3)
    assert calls
    check(quantize(model), 0.05)  # its decoder's weights are rounded to fp16

    assert model.caption_generator.embed_positions.weight.shape == (55, 512)
    with pytest.raises(ValueError, match="54"):
        model.generate(visual_features=features, min_new_tokens=60, max_new_tokens=60)


def test_a_download_asks_for_the_room_that_it_takes(downloaded):
    folder = downloaded("caption-2022")
    assert 0.95 < sum(path.stat().st_size for path in folder.iterdir()) / RELEASES[folder.name].folder_bytes <= 1


def test_the_downloaded_model_captions_with_the_package_and_without(downloaded, tmp_path, monkeypatch):
    monkeypatch.chdir(downloaded("caption-2023").parent)
    photo = str(HERE / "portrait.png")
    *words, _ = json.loads((HERE / "caption-2023.expected.json").read_text())["portrait"]["beams"][0][0]
    expected = [{"generated_text": " ".join(f"w{index}" for index in words)}]
    assert pipeline("image-to-text", model="grit-coco")(photo) == expected

    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    run = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_PACKAGE, photo], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == expected
