"""Other models run as they do without the package."""

import json
import subprocess
import sys

from transformers import (
    BertTokenizer,
    BlipConfig,
    BlipForConditionalGeneration,
    BlipImageProcessor,
    BlipProcessor,
)

# One process runs the same calls before and after the import, since a start costs more than all the rest.
SCRIPT = """
import contextlib, io, json, logging, sys
import transformers
from transformers import pipeline
from transformers.pipelines import check_task

blip, grit, picture = sys.argv[1:]
records = []
handler = logging.Handler()
handler.emit = lambda record: records.append([record.name, record.levelname, str(record.msg), str(record.args)])
logging.getLogger("transformers").addHandler(handler)
transformers.logging.disable_progress_bar()

def observe(call):
    records.clear()
    transformers.logging.warning_once.cache_clear()
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            result = repr(call())
        except Exception as error:
            result = repr(error)
    return {"result": result, "log": list(records), "traceback": "Traceback" in printed.getvalue()}

def observe_blip():
    return [
        observe(lambda: type(pipeline("image-to-text", model=blip))),
        observe(lambda: pipeline("image-text-to-text", model=blip)(picture, text="a", max_new_tokens=3)),
        observe(lambda: pipeline("image-to-text", model=blip)(picture)),
        observe(lambda: {key: value for key, value in check_task("image-to-text")[1].items() if key != "impl"}),
    ]

before = observe_blip()
importing = observe(lambda: __import__("transformers_grit"))
ours = [
    observe(lambda: pipeline(task, model=grit, trust_remote_code=trust)(picture, min_new_tokens=6))
    for task, trust in [("image-to-text", None), ("image-to-text", True), ("image-text-to-text", None)]
]
print(json.dumps({"before": before, "importing": importing, "ours": ours, "after": observe_blip()}))
"""


def test_blip_runs_and_logs_as_without_the_import_and_grit_logs_nothing(tiny_folder, pictures, tmp_path, monkeypatch):
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    tokens = {"vocab_size": 7, "pad_token_id": 0, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    config = BlipConfig(text_config=small | tokens, vision_config=small | {"image_size": 32})
    BlipForConditionalGeneration(config).save_pretrained(tmp_path / "blip")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog"]
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    BlipProcessor(BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer).save_pretrained(tmp_path / "blip")
    pictures[0].save(tmp_path / "picture.png")
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))

    command = [sys.executable, "-c", SCRIPT, tmp_path / "blip", tiny_folder, tmp_path / "picture.png"]
    run = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)

    assert "ImageTextToTextPipeline" in seen["before"][0]["result"]
    assert "generated_text" in seen["before"][1]["result"]
    for before, after in zip(seen["before"], seen["after"], strict=True):
        log = [record for record in before["log"] if "`image-to-text` has been removed" not in record[2]]
        assert after == before | {"log": log, "traceback": False}
    assert seen["importing"]["log"] == []
    caption = seen["ours"][0]["result"]
    assert caption.startswith("[{'generated_text': ")
    assert seen["ours"] == [{"result": caption, "log": [], "traceback": False}] * 3
