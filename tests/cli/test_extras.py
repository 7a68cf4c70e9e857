import json
import subprocess
import sys

# What only the extras install.
EXTRAS = """accelerate datasets evaluate faster_coco_eval imagesize scipy peft pycocoevalcap pillow_heif rawpy
    fastapi starlette uvicorn onnx onnx_ir onnxruntime onnxscript"""
WITHOUT_EXTRAS = f"""
import json, sys
sys.modules.update(dict.fromkeys({EXTRAS.split()}))
from transformers_grit.cli import main

stops = []
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["grit", *arguments]
    try:
        main()
    except SystemExit as stop:
        stops.append(stop.code)
print(json.dumps(stops))
"""


def test_commands_work_without_extras_or_name_the_one_they_need(tiny_folder, detector_folder, pictures, tmp_path):
    pictures[0].save(tmp_path / "a.png")
    (tmp_path / "rows.jsonl").write_text('{"prediction": "a dog", "references": ["a dog"]}\n' * 2)
    commands = [
        ["caption", "a.png", "--model", str(tiny_folder)],
        ["detect", "a.png", "--model", str(detector_folder), "--draw", "drawn", "--threshold", "0"],
        ["score", "rows.jsonl", "--html", "page.html"],
        ["convert", "a.png", "--output", "converted"],
        ["score", "rows.jsonl", "--metrics", "meteor"],
        ["evaluate", "--data", "rows.jsonl"],
        ["train", "recipe.yaml"],
        ["serve"],
        ["demo"],
        ["export", "--model", str(tiny_folder), "--output", "exported"],
    ]
    command = [sys.executable, "-c", WITHOUT_EXTRAS, json.dumps(commands)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    caption, detect, score, convert, *refusals = json.loads(result.stdout.splitlines()[-1])
    assert (caption, detect, score) == (0, 0, 0)
    assert "not a whole PyTorch checkpoint" in convert
    for refusal, extra in zip(refusals, ["java", "eval", "train", "serve", "demo", "export"], strict=True):
        assert refusal.endswith(f'pip install ".[{extra}]"')
