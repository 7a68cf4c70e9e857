"""The peak memory of `grit caption` at ten times the files, and what --fast-jpeg saves. Linux only.

python benchmarks/library.py
"""

import argparse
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
from transformers_grit.library.finding import Item
from transformers_grit.library.reading import Reader

# So small that the run's own memory and time show, and not the model's.
TINY = {"swin_embed_dim": 8, "swin_depths": [1, 1], "swin_num_heads": [1, 1], "swin_window_size": 4}
TINY |= {"hidden_size": 32, "intermediate_size": 32, "grid_layers": 1, "num_hidden_layers": 1, "fusion": "grid_only"}


def peak_megabytes(model: Path, photos: Path, count: int) -> float:
    output = photos.with_suffix(".jsonl")
    arguments = ["caption", photos, "--model", model, "--output", output, "--max-new-tokens", 2, "--batch-size", 32]
    process = subprocess.Popen([sys.executable, "-m", "transformers_grit", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status or len(output.read_bytes().splitlines()) != count:
        raise RuntimeError(f"The run on {photos} did not finish.")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=10_000, help="in the smaller library")
    args = parser.parse_args()
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 800, 3), dtype=np.uint8))
    with tempfile.TemporaryDirectory() as name:
        root, tokenizer = Path(name), GritTokenizer().extended(["a b c d e f g h"], min_count=1)
        GritForCaptioning(GritConfig(vocab_size=len(tokenizer), **TINY)).save_pretrained(root / "model")
        GritProcessor(GritImageProcessor({"height": 16, "width": 16}), tokenizer).save_pretrained(root / "model")
        photo.resize((32, 24)).save(root / "small.jpg")
        content, peaks = (root / "small.jpg").read_bytes(), {}
        for count in (args.files, 10 * args.files):
            (folder := root / str(count)).mkdir()
            for number in range(count):
                (folder / f"IMG_{number:07}.jpg").write_bytes(content)
            peaks[count] = peak_megabytes(root / "model", folder, count)
        print("| files in one folder | peak MB | ratio |\n|---|---|---|")
        for count, peak in peaks.items():
            print(f"| {count:,} | {peak:.0f} | {peak / peaks[args.files]:.2f} |")

        photo.resize((4032, 3024)).save(root / "large.jpg", quality=90)
        readers = [Reader(GritImageProcessor(), reduce_jpegs=reduces) for reduces in (False, True)]
        full, fast = (min(timeit.repeat(partial(r.read, Item(f"{root}/large.jpg")), number=1)) for r in readers)
        print(f"\n--fast-jpeg reads and resizes a 12-megapixel JPEG {full / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
