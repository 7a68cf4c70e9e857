"""One script a metric, for `evaluate.load`. It copies a script before importing it, so their imports are absolute."""

from pathlib import Path

MODULES = ("bleu", "rouge_l", "cider", "meteor", "spice", "clip_score", "coco_map")


def metric_path(name: str) -> str:
    """The path to give `evaluate.load` for one of `MODULES`."""
    if name not in MODULES:
        raise ValueError(f"unknown metric {name}: choose from {', '.join(MODULES)}")
    return str(Path(__file__).with_name(f"{name}.py"))
