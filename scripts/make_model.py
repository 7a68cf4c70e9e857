"""Makes a bundled model from start to end.

python scripts/make_model.py grit-wide  # and any option of `grit train`, which applies to every recipe

It reads data/ and writes runs/, in the current folder. The same command goes on where it stopped. The result is the
model folder runs/NAME-final, and runs/NAME-bundle with the files that the package holds.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from averaging import average
from bundle import split
from calibration import calibrate
from lengthening import lengthen
from wide_data import VOCABULARY_ROWS, stored_rows, write_distilled_data, write_wide_data
from wide_start import attested_class_names, widen
from word_boxes import fit_word_boxes

from transformers_grit.cli.train import parse_overrides
from transformers_grit.files import new_folder
from transformers_grit.hub.loading import load_captioner
from transformers_grit.hub.model_card import CARD, plain_card
from transformers_grit.training import load_recipe, train

RECIPES = Path(__file__).with_name("recipes")
DATA, RUNS = Path("data"), Path("runs")
PHOTOS = ["data/coco", "data/flickr8k"]
Train = Callable[..., Path]


def written(name: str, write: Callable[[Path], Any]) -> Path:
    """The folder of this name, which is written unless an earlier call has."""
    if not (RUNS / name).exists():
        with new_folder(RUNS / name) as folder:
            write(folder)
    return RUNS / name


def changed(name: str, start: Path | str, step: Callable[..., Any], *arguments: Any, **options: Any) -> Path:
    """The model folder that `step` makes of `start`. A step changes a model in place, and returns its processor."""

    def write(folder: Path) -> None:
        model, processor = load_captioner(str(start), "cpu", "float32")
        step(model.requires_grad_(False), processor, *arguments, **options).save_pretrained(folder)
        model.save_pretrained(folder)
        plain_card(model.config, model.name_or_path).save(folder / CARD)  # it keeps the licence

    return written(name, write)


def grit_wide(run: Train) -> Path:
    data = written("wide-data", lambda folder: write_wide_data(DATA, folder))
    captions = [
        text
        for name, count in VOCABULARY_ROWS.items()
        for _, texts in stored_rows(data, name, count)
        for text in texts
    ]
    changed("grit-wide-start", "grit-small", widen, captions, attested_class_names(DATA / "wide/train.jsonl"))
    run("grit-wide")
    written("wide-distilled", lambda folder: write_distilled_data("grit-small", data, folder))
    distilled = run("grit-wide-distilled")
    # By itself the self-critical model names more things, in worse English.
    model = changed("grit-wide-mean", distilled, average, [distilled, run("grit-wide-self-critical")])
    return changed("grit-wide-final", model, calibrate, ["data/wide/validation.jsonl"])


def grit_small(run: Train) -> Path:
    run("grit-small")
    by_source = {"reward_by_source": True, "learning_rate": 9e-5}
    changes = [
        {},
        by_source | {"max_steps": 1400},
        by_source | {"max_steps": 1050, "keep_cross_entropy": 0.025, "seed": 1},
    ]
    first, *others = (
        run("grit-small-self-critical", output_dir=f"runs/grit-small-self-critical-{number}", **own)
        for number, own in enumerate(changes, start=1)
    )
    model = changed("grit-small-mean", first, average, others)
    model = changed("grit-small-longer", model, lengthen, PHOTOS, by=0.2, images=100)
    model = changed("grit-small-boxes", model, fit_word_boxes, "data/coco")
    return changed("grit-small-final", model, calibrate, PHOTOS)


def grit_mini(run: Train) -> Path:
    run("detector-mini")
    run("grit-mini-grid")
    averaged = changed("averaged", run("grit-mini"), average, [RUNS / "grit-mini/1-cross_entropy/model"])
    model = changed("grit-mini-mean", run("grit-mini-hiding"), average, [averaged])
    return changed("grit-mini-final", model, lengthen, PHOTOS, by=0.4)


MODELS = {"grit-wide": grit_wide, "grit-small": grit_small, "grit-mini": grit_mini}


def make_model(name: str, overrides: dict[str, Any]) -> Path:
    def run(recipe: str, **changes: Any) -> Path:
        return train(load_recipe(RECIPES / f"{recipe}.yaml", changes | overrides))

    final = MODELS[name](run)
    written(f"{name}-bundle", lambda folder: split(final, folder))
    return final


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("name", choices=MODELS)
    args, rest = parser.parse_known_args()
    print(make_model(args.name, parse_overrides(rest)))
