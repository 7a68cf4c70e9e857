"""Tracing is slow, so each model is traced once."""

import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from tokenizers import Tokenizer
from transformers import pipeline

from transformers_grit import GritConfig, GritTokenizer
from transformers_grit.export import folder
from transformers_grit.export.caption import Captioner
from transformers_grit.export.folder import _write_tokenizer
from transformers_grit.export.graphs import search_options
from transformers_grit.export.tracing import example_size, trace
from transformers_grit.hub.loading import load_captioner

ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "transformers_grit", "huggingface_hub", "onnx"]))
sys.path[0] = sys.argv.pop(1)
runpy.run_path(f"{sys.path[0]}/caption.py", run_name="__main__")
"""


def assert_same_results(exported, model, processor, images):
    captioner = pipeline("image-to-text", model=model, processor=processor, output_scores=True)
    for row, [expected] in zip(exported([exported.read(image) for image in images]), captioner(images), strict=True):
        assert row == pytest.approx({"caption": expected.pop("generated_text")} | expected, abs=1e-3)


@pytest.fixture(scope="module")
def names_graphs(names_folder):
    model, processor = load_captioner(str(names_folder), "cpu")
    return trace(model, processor.image_processor, search_options(model))


@pytest.fixture
def export_names(grit, names_folder, names_graphs, monkeypatch, tmp_path):
    """Runs the command on a copy of the graphs."""
    monkeypatch.setattr(folder, "trace", lambda *_: {name: graph.clone() for name, graph in names_graphs.items()})
    return lambda name, *options: grit("export", "--model", names_folder, "--output", tmp_path / name, *options)


@pytest.fixture(scope="module")
def colours(colour_data):
    return sorted(colour_data[1].glob("*.png"))[:3]


def test_the_script_prints_what_the_command_prints(export_names, grit, names_folder, colours, tmp_path):
    assert export_names("out").out == f"{tmp_path / 'out'}\n"
    Image.new("RGBA", (30, 90), (0, 0, 255, 200)).save(tmp_path / "clear.png")
    (tmp_path / "broken.jpg").write_text("no picture")
    photos = [*colours, tmp_path / "broken.jpg", tmp_path / "clear.png"]
    run = subprocess.run([sys.executable, "-c", ALONE, tmp_path / "out", *photos], capture_output=True, text=True)
    assert run.stdout == grit("caption", *photos, "--model", names_folder).out, run.stderr
    assert len({line.split("\t")[1] for line in run.stdout.splitlines()}) >= 3
    assert (run.returncode, run.stderr.splitlines()[-1]) == (1, "1 of 5 inputs failed.")


def test_a_model_with_names_scores_as_in_the_package(export_names, names_folder, colours, tmp_path):
    assert not export_names("out").error
    assert_same_results(Captioner(tmp_path / "out"), *load_captioner(str(names_folder), "cpu"), colours)


def test_int8_is_standard_and_does_not_depend_on_the_batch(export_names, colours, tmp_path):
    assert not export_names("exact").error and not export_names("int8", "--dtype", "int8").error
    for name in ("encoder.onnx", "decoder.onnx"):
        onnx.checker.check_model(path := tmp_path / "int8" / name, full_check=True)
        nodes = onnx.load(path).graph.node
        assert {node.domain for node in nodes} == {""}
        assert ("MatMulInteger" in {node.op_type for node in nodes}) == (name == "encoder.onnx")
        assert b"transformers_grit" not in path.read_bytes()  # no stack trace
    exact, rounded = Captioner(tmp_path / "exact"), Captioner(tmp_path / "int8")
    pictures = [exact.read(path) for path in colours]
    for picture, row, expected in zip(pictures, rounded(pictures), exact(pictures), strict=True):
        assert row == pytest.approx(rounded([picture])[0], abs=1e-4)
        assert row == pytest.approx(expected, abs=0.2)


def test_int8_spares_the_fragile_blocks(export_names, monkeypatch, tmp_path):
    def products(name, *fragile):
        monkeypatch.setattr(folder, "fragile_layers", lambda _: fragile)  # the tiny tower is too shallow to have any
        assert not export_names(name, "--dtype", "int8").error
        return sum(node.op_type == "MatMulInteger" for node in onnx.load(tmp_path / name / "encoder.onnx").graph.node)

    assert products("all") - products("some", "extractor.backbone.model.encoder.layers.0") == 6


def test_a_wrong_export_is_not_kept(export_names, tmp_path):
    # The graphs are those of the model's own search, and not of this one.
    assert "The export is wrong" in export_names("out", "--max-new-tokens", 1).error
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused(grit, make_model, tiny_folder, detector_folder, tmp_path):
    assert "is a detector" in grit("export", "--model", detector_folder, "--output", tmp_path).error
    assert "not an empty folder" in grit("export", "--model", tiny_folder, "--output", tiny_folder).error
    for option in ({"do_sample": True}, {"no_repeat_ngram_size": 2}):
        with pytest.raises(ValueError, match=f"can't have {next(iter(option))}"):
            search_options(make_model(), **option)


def test_the_papers_model_is_traced_with_several_windows_in_its_last_stage():
    assert [math.ceil(side / 32 / 12) for side in example_size(GritConfig())] == [2, 3]


def test_the_papers_model_takes_any_size_and_batch(make_model, tiny_processor, pictures, tmp_path):
    shape = {"swin_depths": [2], "swin_num_heads": [1], "region_layers": 1, "num_hidden_layers": 1}
    extras = {"grid_memory_slots": 1, "grid_class_token": True, "emotions": ["awe", "fear", "joy"]}
    model, processor = make_model(**shape, **extras, max_position_embeddings=6), tiny_processor
    model.generation_config.update(min_new_tokens=3, max_new_tokens=6, repetition_penalty=1.5)
    folder.export(model, processor, tmp_path / "out")
    exported, thin = Captioner(tmp_path / "out"), Image.fromarray(np.asarray(pictures[2])[:1])
    # The last two need padding to fill their windows.
    for images in ([pictures[0], pictures[3], pictures[0]], [pictures[1].resize((75, 110))], [thin]):
        assert_same_results(exported, model, processor, images)


def test_the_exported_tokenizer_joins_a_possessive_as_the_pipeline_does(tmp_path):
    tokenizer = GritTokenizer().with_words(["a", "fox", "'s", "head"])
    _write_tokenizer(tmp_path, tokenizer)
    ids = tokenizer.encode("a fox's head")
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).decode(ids) == "a fox's head"
    assert tokenizer.decode(ids, skip_special_tokens=True) == "a fox 's head"
