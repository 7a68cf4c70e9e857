"""What each shortcut in `model/cpu/` gains: the full-size model with all of them, in turns with one switched off.

python benchmarks/shortcuts.py [--rounds 4]

It counts the CPU time of one thread, which other programs disturb least. The weights are random.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from transformers_grit import GritConfig, GritForCaptioning, quantize
from transformers_grit.model.cpu import decoder, int8_linear, layers, products, step_linears
from transformers_grit.model.network.swin_windows import attend

SEARCH = {"num_beams": 5, "min_new_tokens": 20, "max_new_tokens": 20}
Switch = Callable[[], AbstractContextManager[Any]]


def off(owner: Any, name: str, plain: Any) -> Switch:
    return partial(patch.object, owner, name, plain)


def plain_product(linear: Any, states: Tensor) -> Tensor:
    return F.linear(states, linear.weight, linear.bias)


def plain_mlp(fc1: nn.Module, fc2: nn.Module, states: Tensor) -> Tensor:
    return fc2(F.gelu(fc1(states)))


IN_FEATURES = {
    "window attention in tiles": off(layers, "attend_in_tiles", attend),
    "Swin's MLP in tiles": off(layers, "MLP_TILE_BYTES", 2**40),
    "sampling before projecting": off(layers, "SAMPLE_COST", 2**40),
}
IN_INT8_FEATURES = {"GELU within int8 products": off(layers, "_mlp", plain_mlp)}
IN_DECODING = {"fused decoder": off(decoder, "FEW_ROWS", 0)}


def seconds(work: Callable[[], Any], switch: Switch = nullcontext) -> float:
    with switch():
        started = time.process_time()
        work()
        return time.process_time() - started


def compare(work: Callable[[], Any], switches: dict[str, Switch], rounds: int) -> tuple[float, dict[str, float]]:
    """The median seconds with every shortcut, and the median of what each one saves within a turn."""
    variants, turns = [("all", nullcontext), *switches.items()], []
    for turn in range(rounds):
        turns.append({name: seconds(work, switch) for name, switch in variants[:: -1 if turn % 2 else 1]})
    saved = {name: statistics.median(turn[name] - turn["all"] for turn in turns) for name in switches}
    return statistics.median(turn["all"] for turn in turns), saved


def report(title: str, total: float, saved: dict[str, float]) -> None:
    for name, gain in saved.items():
        print(
            f"| {name} | {title} | {1000 * total:.0f} | {1000 * gain:.0f} | {gain / (total + gain):.0%} |", flush=True
        )


def measure(
    title: str, model: Any, in_features: dict[str, Switch], in_decoding: dict[str, Switch], rounds: int
) -> None:
    extract = partial(model.get_visual_features, torch.randn(1, 3, 384, 512))
    decode = partial(model.generate, visual_features=extract(), **SEARCH)
    decode()
    features, saved = compare(extract, in_features, rounds if in_features else 1)
    decoding, saved_in_decoding = compare(decode, in_decoding, rounds)
    report(title, features + decoding, saved | saved_in_decoding)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=4)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = GritForCaptioning(GritConfig()).eval()
    print("| shortcut | case | ms a caption | ms saved | share of the time without it |\n|---|---|--:|--:|--:|")

    if products.uses_onednn():
        onednn = {"oneDNN": off(products, "ONEDNN_IS_FASTER", False)}
        measure("fp32", model, IN_FEATURES | onednn, IN_DECODING, rounds)
    else:
        split = {"split products, fused": off(step_linears.SplitLinear, "__call__", plain_product)}
        measure("fp32", model, IN_FEATURES, IN_DECODING | split, rounds)
    with IN_DECODING["fused decoder"]():
        measure(
            "fp32, not fused", model, {}, {"split products": off(layers.FastLinear, "forward", plain_product)}, rounds
        )

    int8, halves = quantize(model), {"decoder weights in fp16": off(decoder, "_packed_weights", lambda *_: None)}
    if int8_linear.INT8_AS_CONVOLUTION:
        as_linear = off(int8_linear, "INT8_AS_CONVOLUTION", False)
        with as_linear():
            other = quantize(model)  # its weights are packed another way
        pixels = torch.randn(1, 3, 384, 512)

        def extract() -> Any:
            return (int8 if int8_linear.INT8_AS_CONVOLUTION else other).get_visual_features(pixels)

        seconds(extract), seconds(extract, as_linear)
        report("int8, features alone", *compare(extract, {"int8 products as convolutions": as_linear}, rounds))
    measure("int8", int8, IN_FEATURES | IN_INT8_FEATURES, IN_DECODING | halves, rounds)

    batch, singly = torch.randn(4, 3, 384, 512), off(model.extractor, "cpu_pixels_at_once", None)
    total, saved = compare(partial(model.generate, batch, **SEARCH), {"one picture at a time": singly}, rounds // 2)
    report("fp32, batch of 4", total / 4, {name: gain / 4 for name, gain in saved.items()})


if __name__ == "__main__":
    main()
