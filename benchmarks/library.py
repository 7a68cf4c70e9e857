"""The CPU time and peak memory of `grit caption` over a finished library, and what --fast-jpeg saves. Linux only.

python benchmarks/library.py [--against OTHER_CHECKOUT] [--first-run]
"""

import argparse
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from transformers_grit import GritConfig, GritForCaptioning, GritImageProcessor, GritProcessor, GritTokenizer
from transformers_grit.cli import app
from transformers_grit.library.finding import Item
from transformers_grit.library.reading import Reader
from transformers_grit.library.rows.stamps import Stamps

# So small that the run's own memory and time show, and not the model's.
TINY = {"swin_embed_dim": 8, "swin_depths": [1, 1], "swin_num_heads": [1, 1], "swin_window_size": 4}
TINY |= {"hidden_size": 32, "intermediate_size": 32, "grid_layers": 1, "num_hidden_layers": 1, "fusion": "grid_only"}
FORMATS = ("jsonl", "txt", "xmp")
# The peak is read inside the command: the one that a parent is told includes the parent's own.
COMMAND = """
import atexit, time
from transformers_grit.cli import main
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(time.process_time(), peak()))
main()
"""


def arguments(photos: Path, kind: str) -> list[str]:
    output = ["--output", photos.with_suffix(".jsonl")] if kind == "jsonl" else ["--format", kind]
    search = ["--min-new-tokens", 2, "--max-new-tokens", 2, "--batch-size", 32]
    return list(map(str, ["caption", photos, "--model", photos.with_name("model"), *output, *search]))


def make_library(photos: Path, kind: str, count: int, photo: bytes, is_finished: bool) -> None:
    """A finished one has copies of what the command wrote for its first photo."""
    photos.mkdir()
    first, *others = (photos / f"IMG_{number:07}.jpg" for number in range(count))
    first.write_bytes(photo)
    if is_finished:
        app(arguments(photos, kind), standalone_mode=False)
    files = {path.name.removeprefix(first.stem): path.read_bytes() for path in photos.iterdir()}
    for path in others:
        for suffix, content in files.items():
            path.with_suffix(suffix).write_bytes(content)
    if is_finished and kind == "jsonl":
        row = json.loads((output := photos.with_suffix(".jsonl")).read_text())
        with output.open("a") as rows, Stamps(output) as stamps:
            for name in map(str, others):
                rows.write(json.dumps(row | {"image": name}) + "\n")
                stamps.add(Item(name))


def measure(checkout: Path, photos: Path, kind: str, done: int) -> str:
    command, environment = [sys.executable, "-c", COMMAND], os.environ | {"PYTHONPATH": str(checkout / "src")}
    run = subprocess.run([*command, *arguments(photos, kind)], env=environment, capture_output=True, text=True)
    if run.returncode or (done and f"{done} of {done} pictures are done" not in run.stderr):
        raise RuntimeError(run.stderr)
    seconds, kilobytes = map(float, run.stdout.split())
    return f"{seconds:.1f} | {kilobytes * 1024 / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=10_000, help="in the smaller library; the larger has ten times")
    parser.add_argument("--against", type=Path, help="another checkout, to run on the larger library too")
    parser.add_argument("--first-run", action="store_true", help="measure the run that writes the captions instead")
    args = parser.parse_args()
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 800, 3), dtype=np.uint8))
    photo.resize((32, 24)).save(small := io.BytesIO(), "JPEG")
    with tempfile.TemporaryDirectory() as name:
        root, tokenizer = Path(name), GritTokenizer().extended(["a b c d e f g h"], min_count=1)
        GritForCaptioning(GritConfig(vocab_size=len(tokenizer), **TINY)).save_pretrained(root / "model")
        GritProcessor(GritImageProcessor({"height": 16, "width": 16}), tokenizer).save_pretrained(root / "model")
        runs = [(Path(__file__).resolve().parents[1], count) for count in (args.files, 10 * args.files)]
        runs += [(args.against.resolve(), 10 * args.files)] if args.against and not args.first_run else []
        print("| checkout | photos | format | CPU seconds | peak MB |\n|---|---|---|---|---|")
        for kind, (checkout, count) in itertools.product(FORMATS, runs):
            if not (photos := root / f"{kind}-{count}").exists():
                make_library(photos, kind, count, small.getvalue(), is_finished=not args.first_run)
            figures = measure(checkout, photos, kind, done=0 if args.first_run else count)
            print(f"| {checkout.name} | {count:,} | {kind} | {figures} |", flush=True)

        photo.resize((4032, 3024)).save(root / "large.jpg", quality=90)
        readers = [Reader(GritImageProcessor(), reduce_jpegs=reduces) for reduces in (False, True)]
        full, fast = (min(timeit.repeat(partial(r.read, Item(f"{root}/large.jpg")), number=1)) for r in readers)
        print(f"\n--fast-jpeg reads and resizes a 12-megapixel JPEG {full / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
