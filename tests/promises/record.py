"""Records what commit eca5a6f offers and stores. The tests beside it hold every later version to that.

    PYTHONPATH=CHECKOUT_OF_eca5a6f/src python tests/promises/record.py

Never run it on later code: the tests would then compare that code with itself.
"""

import dataclasses
import enum
import inspect
import json
import multiprocessing
import os
import pkgutil
import shutil
import signal
import tarfile
import tempfile
import typing
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import PreTrainedConfig, pipeline

import transformers_grit as grit
from transformers_grit import cli
from transformers_grit.metrics import CiderD
from transformers_grit.training import DetectionRecipe, Recipe, load_recipe, train

HERE = Path(__file__).resolve().parent
PACKAGES = ["", ".data", ".data.detection", ".metrics", ".training"]
# What the README, the docs and the examples name outside of an `__all__`.
DOCUMENTED = [
    ".hub.backbones:captioner_from_backbone",
    ".hub.convert:convert_checkpoint",
    ".hub.loading:load_captioner",
    ".model.generation_grit:generate_together",
    ".model.pictures:to_rgb",
]
SPECIAL_METHODS = ("__init__", "__call__", "__len__", "__bool__", "__iter__", "__getitem__")


def plain(value):
    """A default as JSON. Any other object is known only to be there."""
    return json.loads(json.dumps(value, default=lambda _: "<object>"))


def arguments(function):
    if not callable(function):
        return None
    return [
        {"name": p.name, "kind": p.kind.name} | ({} if p.default is p.empty else {"default": plain(p.default)})
        for p in inspect.signature(function).parameters.values()
    ]


def own_members(owner):
    bases = [base for base in owner.__mro__ if base.__module__.startswith("transformers_grit")]
    names = {name for base in bases for name in vars(base) if not name.startswith("_") or name in SPECIAL_METHODS}
    # Pydantic's models are called by their keys, and the config by its fields.
    return sorted(names - {"model_config"} - ({"__init__"} if issubclass(owner, PreTrainedConfig) else set()))


def public_names():
    paths = [f"transformers_grit{path}" for path in DOCUMENTED]
    for package in (f"transformers_grit{name}" for name in PACKAGES):
        paths += [f"{package}:{name}" for name in pkgutil.resolve_name(package).__all__]
    names = {}
    for path in paths:
        value = pkgutil.resolve_name(path)
        names[path] = None if inspect.isclass(value) else arguments(value)
        if inspect.isclass(value):
            names |= {f"{path}.{name}": arguments(getattr(value, name)) for name in own_members(value)}
    return names


def choices_of(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices_of(part)]


def flags():
    """Each flag, and each argument by its position, with its default and the values that it is limited to."""
    found = {}
    for name, command in typer.main.get_command(cli.app).commands.items():
        types = typing.get_type_hints(inspect.unwrap(command.callback))
        for position, option in enumerate(command.params):
            is_argument = option.param_type_name == "argument"
            for flag in [f"argument {position + 1}"] if is_argument else option.opts + option.secondary_opts:
                found[f"{name} {flag}"] = {
                    "default": plain(option.default),
                    "required": option.required,
                    "is_flag": getattr(option, "is_flag", False),
                    "repeats": option.multiple or option.nargs == -1,
                    "choices": choices_of(types[option.name]),
                }
    return found


def keys_of(schema, definitions, place):
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    yield from ((f"{place} = {choice}", None) for choice in schema.get("enum", [schema.get("const")]) if choice)
    for part in (*schema.get("anyOf", ()), schema.get("items"), schema.get("propertyNames")):
        if part:
            yield from keys_of(part, definitions, place)
    for key, part in schema.get("properties", {}).items():
        is_group = "$ref" in part  # its default is that of its keys, and may gain some
        yield f"{place}.{key}", None if is_group else part.get("default")
        yield from keys_of(part, definitions, f"{place}.{key}")


def recipe_keys():
    """Each key with its default, and each value of a key that has a fixed choice."""
    schemas = {kind.__name__: kind.model_json_schema() for kind in (Recipe, DetectionRecipe)}
    return {key: value for name, schema in schemas.items() for key, value in keys_of(schema, schema["$defs"], name)}


def config_fields():
    inherited = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    config = grit.GritConfig()
    return {f.name: plain(getattr(config, f.name)) for f in dataclasses.fields(config) if f.name not in inherited}


def write_interface():
    parts = {"names": public_names(), "flags": flags(), "recipe_keys": recipe_keys(), "config": config_fields()}
    lines = [json.dumps([part, key, value]) for part, entries in parts.items() for key, value in entries.items()]
    (HERE / "interface.jsonl").write_text("\n".join(lines) + "\n")


TINY = {
    **{"swin_embed_dim": 4, "swin_depths": [2, 1], "swin_num_heads": [1, 2], "swin_window_size": 4},
    **{"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "grid_layers": 1, "num_hidden_layers": 1},
    **{"num_queries": 4, "region_hidden_size": 32, "region_layers": 1, "region_intermediate_size": 8},
    **{"dropout": 0, "region_dropout": 0, "swin_drop_path": 0},  # so that no result rests on a random generator
}
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
RECIPE = """\
data: {path: photos, validation_size: 0}
model: captioner
vocabulary: {mode: keep}
batch_size: 2
learning_rate: 0.01
log_every: 1
"""
PIPELINE_OPTIONS = [
    {},
    {"num_beams": 1, "text": "a big", "max_new_tokens": 3, "timeout": 5},
    {"num_return_sequences": 2, "generate_kwargs": {"num_beams": 3}, "output_words": True},
]


def write_photos():
    Path("photos").mkdir()
    rows = []
    for index, (name, colour) in enumerate([*COLOURS.items()] * 2):
        photo = Image.new("RGB", (40 + 4 * index, 48), colour)
        photo.paste((255, 255, 255), (index, 5, 10 + 3 * index, 25))
        photo.save(f"photos/{index}.png")
        rows.append({"image": f"{index}.png", "caption": f"a {'big' if index > 2 else 'small'} {name} square"})
    Path("photos/captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [row["caption"].split() for row in rows]


def save_model(model, processor, folder):
    for parameter in model.parameters():  # new weights are nearly blind to the picture
        parameter.data = (parameter.data + 0.3 * torch.randn_like(parameter)).bfloat16().float()  # packs smaller
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def write_models():
    tokenizer = grit.GritTokenizer(["<unk>", "<pad>", "<bos>", "<eos>", "a", "big", "small", "square", *COLOURS])
    images = grit.GritImageProcessor(size={"max_height": 64, "max_width": 64})
    captioner = grit.GritForCaptioning(grit.GritConfig(**TINY, vocab_size=len(tokenizer)))
    captioner.generation_config.update(min_new_tokens=2, max_new_tokens=6, suppress_tokens=[0, 1, 2])
    save_model(captioner, grit.GritProcessor(images, tokenizer), "captioner")
    names = {"id2label": dict(enumerate(COLOURS)), "attributes": ["wide", "tall"]}
    sizes = {"attribute_embed_dim": 4, "attribute_hidden_size": 4}
    save_model(grit.GritForObjectDetection(grit.GritConfig(**TINY | names | sizes)), images, "detector")
    photos = [f"photos/{index}.png" for index in range(6)]
    caption = pipeline("image-to-text", model="captioner", output_scores=True, device="cpu")
    return {
        "captions": [[options, caption(photos, **options)] for options in PIPELINE_OPTIONS],
        "objects": pipeline("object-detection", model="detector", device="cpu")(photos[0], threshold=0),
    }


def train_until_killed():
    steps = []

    def count(*_):
        steps.append(1)
        if len(steps) == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    register_optimizer_step_post_hook(count)
    train(load_recipe("killed.yaml"))


def losses(recipe):
    train(load_recipe(recipe, {"output_dir": "finished"}))
    lines = Path("finished/1-cross_entropy/log.jsonl").read_text().splitlines()
    shutil.rmtree("finished")
    return [json.loads(line)["loss"] for line in lines]


def write_runs():
    Path("killed.yaml").write_text(RECIPE + "output_dir: killed\nmax_steps: 6\nsave_every: 2\nevaluate_every: 6\n")
    process = multiprocessing.get_context("fork").Process(target=train_until_killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    cached = "output_dir: cached\nmax_steps: 2\nfreeze: extractor\ncache_features: true\ncache_dir: features\n"
    Path("cached.yaml").write_text(RECIPE + cached)
    return {"killed_losses": losses("killed.yaml"), "cached_losses": losses("cached.yaml")}


def write_caption_files():
    """Each is cut in its fourth row, as a kill leaves it."""
    whole = {}
    for name, header_lines in {"rows.jsonl": 0, "rows.csv": 1}.items():
        cli.app(["caption", "photos", "--model", "captioner", "--output", name], standalone_mode=False)
        whole[name] = Path(name).read_text()
        os.truncate(name, sum(map(len, Path(name).read_bytes().splitlines(True)[: header_lines + 3])) + 15)
    return whole


def write_frequencies(captions):
    scorer = CiderD.from_references([caption] for caption in captions)
    scorer.save("frequencies.safetensors")
    scores = scorer.score(captions[::-1], [scorer.prepare([caption, captions[0]]) for caption in captions])
    assert np.ptp(scores) > 0
    return {"captions": captions, "scores": scores}


def anonymous(entry):
    """Leaves out the folders' copies of the code, which are not run where the package is installed."""
    if entry.name.endswith((".py", ".lock")):
        return None
    if entry.isfile():
        content = Path(entry.name).read_bytes()
        assert not any(os.fsencode(path) in content for path in (Path.cwd(), Path(grit.__file__).parent)), entry.name
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_stored_files():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        expected = {"cider": write_frequencies(write_photos())} | write_models() | write_runs() | write_caption_files()
        Path("expected.json").write_text(json.dumps(expected))
        with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
            archive.add(".", filter=anonymous)


if __name__ == "__main__":
    write_interface()
    write_stored_files()
