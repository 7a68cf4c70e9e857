"""Times full-size GRIT's features on our CPU shortcuts, on onnxruntime and on Inductor, in turns within one run.

python benchmarks/runtimes.py

It needs the `export` extra and a C++ compiler. The weights are random.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime
import torch

from transformers_grit import GritConfig, GritForCaptioning, GritImageProcessor, quantize
from transformers_grit.export.graphs import Encoder, search_options
from transformers_grit.export.int8 import quantize_backbone


def on_onnxruntime(graph: ir.Model, pixels: torch.Tensor) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        ir.save(graph, path := Path(folder, "encoder.onnx"))
        return partial(onnxruntime.InferenceSession(path, options).run, None, {"pixels": pixels.numpy()})


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    model, pixels = GritForCaptioning(GritConfig()).eval(), torch.randint(256, (1, 384, 512, 3), dtype=torch.uint8)
    fp32, int8 = (Encoder(m, search_options(m), GritImageProcessor()).eval() for m in (model, quantize(model)))
    runs = {"ours, fp32": partial(fp32, pixels), "ours, int8": partial(int8, pixels)}

    # Both are given this one shape, which is their best case.
    program = torch.export.export(fp32, (pixels,), strict=True)
    graph = torch.onnx.export(program, input_names=["pixels"], verbose=False).model
    runs["onnxruntime, fp32"] = on_onnxruntime(graph, pixels)
    quantize_backbone(graph)
    runs["onnxruntime, int8"] = on_onnxruntime(graph, pixels)
    runs["Inductor, fp32"] = partial(torch.compile(fp32, options={"freezing": True}), pixels)
    started = time.perf_counter()
    runs["Inductor, fp32"]()
    print(f"Inductor compiled for {time.perf_counter() - started:.0f} s.\n", flush=True)

    turns = [{name: timeit.timeit(run, number=1) for name, run in runs.items()} for _ in range(1 + rounds)][1:]
    print("| features | ms | times faster than ours in fp32 |\n|---|---|---|")
    for name in runs:
        ratio = statistics.median(turn["ours, fp32"] / turn[name] for turn in turns)
        print(f"| {name} | {1000 * statistics.median(turn[name] for turn in turns):.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
