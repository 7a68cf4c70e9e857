"""Times full-size GRIT beside BLIP-base and GIT-base, in turns within one run. The weights are random.

python benchmarks/speed.py [--device cuda --dtype bfloat16] [--against ../another-checkout]
"""

import argparse
import ctypes
import importlib
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import BlipConfig, BlipForConditionalGeneration, GitConfig, GitForCausalLM

from transformers_grit import GritConfig, GritForCaptioning, GritImageProcessor, GritProcessor, GritTokenizer, quantize

SEARCH = {"num_beams": 5, "min_new_tokens": 20, "max_new_tokens": 20}
# Common sizes of COCO's photos, as width and height.
PHOTO_SIZES = [(640, 480), (427, 640), (640, 427), (480, 640), (500, 375), (640, 360), (375, 500), (612, 612)]


class Timing(NamedTuple):
    """Seconds an image."""

    total: float
    features: float


@dataclass
class System:
    model: Any
    encoders: list[torch.nn.Module]  # the time in these counts as features, and the rest as decoding
    prepare: Callable[[list[Image.Image]], dict[str, torch.Tensor]]

    def time(self, photos: list[Image.Image]) -> Timing:
        """As in the paper, preprocessing is left out."""
        inputs = {name: tensor.to(self.model.device) for name, tensor in self.prepare(photos).items()}
        inputs["pixel_values"] = inputs["pixel_values"].to(self.model.dtype)
        marks: list[float] = []

        def mark(*_: Any) -> None:
            if self.model.device.type == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())

        hooks = [add(mark) for m in self.encoders for add in (m.register_forward_pre_hook, m.register_forward_hook)]
        mark()
        with torch.inference_mode():
            sequences = self.model.generate(**inputs, **SEARCH)
        mark()
        for hook in hooks:
            hook.remove()
        if sequences.shape != (len(photos), 1 + SEARCH["max_new_tokens"]):
            raise RuntimeError(f"{type(self.model).__name__} wrote {tuple(sequences.shape)} tokens.")
        features = sum(marks[2:-1:2]) - sum(marks[1:-1:2])
        return Timing((marks[-1] - marks[0]) / len(photos), features / len(photos))

    def time_and_memory(self, photos: list[Image.Image]) -> tuple[Timing, float]:
        """Also the peak of the memory, in MB, above what was held before: on the GPU, or else resident (Linux)."""
        if self.model.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            return self.time(photos), (torch.cuda.max_memory_allocated() - before) / 1e6
        if sys.platform != "linux":
            return self.time(photos), float("nan")
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_resident_megabytes()
        return self.time(photos), peak_resident_megabytes() - before


def peak_resident_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def preparer(size: dict[str, int] | None = None) -> Callable[[list[Image.Image]], dict[str, torch.Tensor]]:
    names = ["pixel_values"] if size else ["pixel_values", "pixel_mask"]
    return lambda photos: {
        k: v for k, v in GritImageProcessor(size)(photos, return_tensors="pt").items() if k in names
    }


def grit_systems(grit: Any, quantize: Callable[[Any], Any], compiles: bool) -> dict[str, System]:
    variants = {"GRIT": grit}
    if grit.device.type == "cpu" and grit.dtype == torch.float32:
        variants["GRIT int8"] = quantize(grit)
    if compiles:
        for part in (grit.extractor.backbone, grit.extractor.region_network, grit.caption_generator):
            part.compile(fullgraph=True)
    return {name: System(m, [m.extractor, m.grid_network], preparer()) for name, m in variants.items()}


def systems_of_checkout(checkout: Path, grit: GritForCaptioning, compiles: bool) -> dict[str, System]:
    """The same weights in another checkout's code. Its `model/` imports only itself, so it loads under any name."""
    folder = checkout / "src/transformers_grit/model"
    if not folder.is_dir():
        raise SystemExit(f"--against needs a checkout of this package, and there is no {folder}.")
    package = sys.modules["other_grit"] = ModuleType("other_grit")
    package.__path__ = [str(folder)]
    modeling = importlib.import_module("other_grit.modeling_grit")
    homes = ("cpu.inference", "cpu_inference", "quantization")  # of `quantize`, in this release and earlier ones
    int8_file = next(name for name in homes if (folder / f"{name.replace('.', '/')}.py").is_file())
    other = modeling.GritForCaptioning(modeling.GritConfig()).eval().to(grit.device, grit.dtype)
    other.load_state_dict(grit.state_dict())
    return grit_systems(other, importlib.import_module(f"other_grit.{int8_file}").quantize, compiles)


def print_comparison(ours: dict[str, System], theirs: dict[str, System], batches: list[Any], rounds: int) -> None:
    """Each turn times both, in alternating order. A ratio is the median of the turns', with their range."""
    print("\n| | batch | ms an image | the other checkout's | ratio | features | decoding |\n" + "|---" * 7 + "|")
    for photos, name in itertools.product(batches, ours):
        pair, turns = [ours[name], theirs[name]], []
        for turn in range(1 + rounds):
            order = 1 if turn % 2 else -1
            turns.append([system.time(photos) for system in pair[::order]][::order])
        seconds = np.array([[(*timing, timing.total - timing.features) for timing in turn] for turn in turns[1:]])
        times = [f"{1000 * median:.0f}" for median in np.median(seconds[..., 0], axis=0)]
        ratios = [f"{np.median(r):.2f} ({r.min():.2f} to {r.max():.2f})" for r in (seconds[:, 0] / seconds[:, 1]).T]
        print(f"| {name} | {len(photos)} | {' | '.join(times + ratios)} |", flush=True)


def rival_systems(device: str, dtype: torch.dtype) -> dict[str, System]:
    systems = {}
    blip_config = BlipConfig(text_config={"num_attention_heads": 12}, vision_config={"image_size": 384})
    blip = BlipForConditionalGeneration(blip_config).eval().to(device, dtype)
    systems["BLIP-base"] = System(blip, [blip.vision_model], preparer({"height": 384, "width": 384}))
    git = GitForCausalLM(GitConfig()).eval().to(device, dtype)
    git_pixels = preparer({"height": 224, "width": 224})
    start = lambda photos: {"input_ids": torch.full((len(photos), 1), git.config.bos_token_id)}  # noqa: E731
    systems["GIT-base"] = System(git, [git.git.image_encoder], lambda photos: git_pixels(photos) | start(photos))
    return systems


def print_table(title: str, timings: dict[str, Timing], memory: dict[str, float]) -> None:
    print(
        f"\n| {title} | ms an image | features | decoding | times faster than BLIP-base | peak MB above the weights |"
    )
    print("|---|---|---|---|---|---|")
    for name, (total, features) in timings.items():
        decoding = f"{1000 * (total - features):.0f} ({1 - features / total:.0%})"
        ratio, peak = timings["BLIP-base"].total / total, f"{memory[name]:.0f}" if name in memory else ""
        print(
            f"| {name} | {1000 * total:.0f} | {1000 * features:.0f} | {decoding} | {ratio:.2f} | {peak} |", flush=True
        )


def print_cold_start(model: GritForCaptioning, photo: Image.Image, device: str) -> None:
    def seconds(*arguments: Any) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer = GritTokenizer([*GritTokenizer().get_vocab(), *map(str, range(4, model.config.vocab_size))])
        GritProcessor(GritImageProcessor(), tokenizer).save_pretrained(folder)
        photo.save(path := Path(folder) / "photo.jpg")
        command = ["-m", "grit_command", "caption", path, "--model", folder, "--device", device]
        libraries = ["-c", "from transformers import PreTrainedModel, pipeline"]
        cold, imports = (min(seconds(*arguments) for _ in range(2)) for arguments in (command, libraries))
    print(f"\nFrom a new process to the first caption: {cold:.1f} s, {cold / imports:.2f} times transformers' import.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=5, help="turns at batch 1, of which the median counts")
    parser.add_argument("--batch-size", type=int, default=16, help="of the mixed batch; 0 skips it")
    parser.add_argument("--compile", action="store_true", help="compile GRIT's encoder and decoding step")
    parser.add_argument("--against", type=Path, help="compare with this checkout's GRIT, and not with other models")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")

    random = np.random.default_rng(0)
    sizes = itertools.islice(itertools.cycle(PHOTO_SIZES), max(args.batch_size, 1))
    photos = [Image.fromarray(random.integers(0, 256, (height, width, 3), dtype=np.uint8)) for width, height in sizes]
    torch.manual_seed(0)
    grit = GritForCaptioning(GritConfig()).eval().to(args.device, getattr(torch, args.dtype))
    systems = grit_systems(grit, quantize, args.compile)
    if args.against:
        batches = [photos[:1], photos] if args.batch_size > 1 else [photos[:1]]
        print_comparison(systems, systems_of_checkout(args.against, grit, args.compile), batches, args.rounds)
        return
    systems |= rival_systems(args.device, grit.dtype)

    # The first run warms up, and its memory includes whatever a model keeps from then on.
    memory = {name: system.time_and_memory(photos[:1])[1] for name, system in systems.items()}
    rounds = [{name: system.time(photos[:1]) for name, system in systems.items()} for _ in range(args.rounds)]
    print_table("batch 1", {name: statistics.median_low(turn[name] for turn in rounds) for name in systems}, memory)

    if args.batch_size:
        timings = {}
        for name, system in systems.items():
            if args.device != "cpu" or args.compile:
                system.time(photos)  # new shapes cost a GPU or a compiler time once
            timings[name], memory[name] = system.time_and_memory(photos)
        alone = [systems["GRIT"].time([photo]) for photo in photos]
        timings["GRIT, one at a time"] = Timing(*map(statistics.mean, zip(*alone, strict=True)))
        print_table(f"{args.batch_size} mixed sizes", timings, memory)
    print_cold_start(systems["GRIT"].model, photos[0], args.device)


if __name__ == "__main__":
    main()
