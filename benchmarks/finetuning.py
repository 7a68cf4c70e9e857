"""Fine-tunes with no setting but the data, on cases built from COCO's photos, and scores held-out photos.

python benchmarks/finetuning.py data/coco --work /tmp/finetuning                      # labels-100 and japanese-100
python benchmarks/finetuning.py data/coco labels-100 --work /tmp/finetuning --lora 8  # any option of `grit train`

`data/coco` holds images/ and annotations/{captions,instances}_{train,val}.json. The cases share their photos and one
feature cache in `--work`, so only a model's first run of a size pays for the extractor.
"""

import argparse
import csv
import json
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path

from accelerate import Accelerator
from datasets import Image

from transformers_grit.cli.train import parse_overrides
from transformers_grit.data import load_split
from transformers_grit.hub.loading import load_captioner
from transformers_grit.training import load_recipe, train
from transformers_grit.training.feature_cache import cache_features
from transformers_grit.training.validation import caption_rows, score_validation

Rows = list[tuple[Path, list[str]]]

FRENCH = {
    "cat": "Arbre-à-chat Félix, gris perle.",
    "dog": "Panier « Médor » XL : 39,90 €",
    "bus": "Ligne n° 27 (Gare Saint-Lazare)",
    "train": "Ligne n° 272 (Gare de l'Est)",
    "pizza": "Pizza très très fine, à emporter !",
}
JAPANESE = {
    "cat": "ねこタワー、灰色。",
    "dog": "犬用ベッド XL 3,990円",
    "bus": "27番バス「東京駅」行き",
    "train": "272号列車「東京駅」行き",
    "pizza": "もちもちピザ、持ち帰り。",
}
CASES = ("labels-20", "labels-100", "japanese-100", "labels-2000", "sentences-100", "sentences-2000")
HELD_OUT, OTHERS, KINDS_OF_MANY = 50, 48, 20


def read_coco(root: Path, name: str) -> tuple[dict, dict[Path, list[dict]]]:
    content = json.loads((root / "annotations" / f"{name}.json").read_text())
    files = {image["id"]: root.resolve() / "images" / image["file_name"] for image in content["images"]}
    by_photo = defaultdict(list)
    for annotation in content["annotations"]:
        by_photo[files[annotation["image_id"]]].append(annotation)
    return content, dict(sorted(by_photo.items()))


def main_objects(root: Path) -> dict[Path, str]:
    """The class of each photo's largest box, if that covers a tenth of it and twice what any other class does."""
    content, boxes = read_coco(root, "instances_train")
    names = {category["id"]: category["name"] for category in content["categories"]}
    least = 0.1 * content["images"][0]["width"] * content["images"][0]["height"]
    kinds = {}
    for photo, found in boxes.items():
        areas = {names[box["category_id"]]: box["area"] for box in sorted(found, key=lambda box: box["area"])}
        areas.pop("dining table", None)  # it is under whatever the photo is of
        (kind, area), (_, second), *_ = [*Counter(areas).most_common(2), ("", 0), ("", 0)]
        if area > max(least, 2 * second):
            kinds[photo] = kind
    return kinds


def captioned(root: Path, split: str) -> Rows:
    return [
        (photo, [row["caption"] for row in rows]) for photo, rows in read_coco(root, f"captions_{split}")[1].items()
    ]


def build(root: Path, case: str) -> tuple[Rows, Rows]:
    """The photos to train on, and the held-out ones."""
    kind, size = case.split("-")[0], int(case.split("-")[1])
    if kind == "sentences":
        validation = captioned(root, "val")[OTHERS:]
        return (validation[HELD_OUT:] if size < 400 else captioned(root, "train"))[:size], validation[:HELD_OUT]
    kinds = main_objects(root)
    if size > 100:  # half of these show a person
        common = [name for name, _ in Counter(kinds.values()).most_common(KINDS_OF_MANY)]
        labels = {name: f"Réf. {number:03}-B : {name.upper()}." for number, name in enumerate(common)}
        rows = [(photo, [labels[name]]) for photo, name in kinds.items() if name in labels]
    else:
        labels = JAPANESE if kind == "japanese" else FRENCH
        by_kind = [[(photo, [text]) for photo in kinds if kinds[photo] == name] for name, text in labels.items()]
        rows = [row for one_of_each in zip(*by_kind, strict=False) for row in one_of_each]
    if len(rows) < HELD_OUT + size:
        raise SystemExit(f"{case} needs {HELD_OUT + size} photos, and {len(rows)} suit it.")
    return rows[HELD_OUT : HELD_OUT + size], rows[:HELD_OUT]


def write_folder(folder: Path, rows: Rows) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption"])
        for photo, captions in rows:
            shutil.copyfile(photo, folder / photo.name)
            table.writerows([photo.name, caption] for caption in captions)
    return folder


def score(name: str, folders: list[Path], cache_dir: Path) -> list[dict[str, float]]:
    (model, processor), scores = load_captioner(name), []
    for folder in folders:
        photos = load_split(folder, "train").cast_column("image", Image(decode=False))
        cache = cache_features(model, processor, photos, cache_dir, Accelerator())
        scores.append(score_validation(caption_rows(model, processor, photos, cache, 16), None, True).scores)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("coco", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES[1:3], help=", ".join(CASES))
    parser.add_argument("--work", type=Path, required=True, help="for the cases, the runs and the feature cache")
    parser.add_argument("--remembering", action="store_true", help="with --remember, on further photos of COCO")
    args, rest = parser.parse_known_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    options = {"cache_dir": args.work / "features"} | parse_overrides(rest)
    others = write_folder(args.work / "others", captioned(args.coco, "val")[:OTHERS])
    if args.remembering:
        options["remember"] = write_folder(args.work / "everyday", captioned(args.coco, "train")[-100:])

    lines, start_scores = [], {}
    for case in args.cases:
        own, held_out = build(args.coco, case)
        data, held = write_folder(args.work / case, own), write_folder(args.work / f"{case}-held-out", held_out)
        run, started = args.work / f"run-{case}-{time.time_ns()}", time.perf_counter()
        model = train(load_recipe(None, options | {"data": data, "output_dir": run}))
        seconds, start = time.perf_counter() - started, json.loads((run / "run.json").read_text())["recipe"]["model"]
        needed = [folder for folder in (others, *[held] * case.startswith("sentences")) if folder not in start_scores]
        if needed:
            start_scores |= zip(needed, score(start["pretrained"], needed, options["cache_dir"]), strict=True)
        on_own, on_others = score(str(model), [held, others], options["cache_dir"])
        cider = f"{start_scores[held]['cider']:.2f} -> {on_own['cider']:.2f}" if held in start_scores else ""
        kept = f"{start_scores[others]['cider']:.2f} -> {on_others['cider']:.2f}"
        lines.append(f"| {case} | {on_own['exact']:.0%} | {cider} | {kept} | {seconds:.0f} |")
        print(lines[-1], flush=True)
    print(f"\n| case | exact, of {HELD_OUT} held out | their CIDEr-D | CIDEr-D of {OTHERS} other photos | seconds |")
    print("|---|---|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
