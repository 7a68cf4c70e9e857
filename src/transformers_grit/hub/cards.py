"""The model card of a trained model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult

from ..model.configuration_grit import GritConfig
from ..model.model_card import CARD, build_card, hub_id, task_of


@dataclass
class TrainingSummary:
    start: str | None
    data: list[str]
    stages: list[dict[str, Any]]
    license: str | None = None
    language: str | None = None
    notes: str | None = None
    datasets: list[str] | None = None
    validation_data: list[str] | None = None
    inherited: dict[str, Any] = field(default_factory=dict)  # metadata of the GRIT model that the run starts from


def _public_name(name: str) -> str:
    """A card gets published, so it names a local file without the folders above it."""
    return hub_id(name) or Path(name).resolve().name


def write_model_card(
    folder: Path, config: GritConfig, summary: TrainingSummary, step: int, scores: dict[str, float]
) -> None:
    scored = " + ".join(map(_public_name, summary.validation_data or summary.data))
    results = [
        EvalResult(task_of(config), scored, scored, name, round(value, 4), dataset_split="validation")
        for name, value in scores.items()
    ]
    metadata = {
        "base_model": hub_id(summary.start),
        "license": summary.license,
        "language": summary.language,
        "datasets": summary.datasets or [name for name in map(hub_id, summary.data) if name],
        "model_name": "GRIT" if results else None,
        "eval_results": results,
    }
    start = f"`{_public_name(summary.start)}`" if summary.start else "random weights"
    data = ", ".join(f"`{_public_name(name)}`" for name in summary.data)
    table = ["| score | value |", "|---|---|", *(f"| {name} | {value:.4f} |" for name, value in scores.items())]
    build_card(
        config,
        summary.inherited | {key: value for key, value in metadata.items() if value},
        f", trained with transformers-grit from {start} on {data}. It knows only that data, and shares its biases."
        + (f"\n\n{summary.notes}" if summary.notes else ""),
        "## Validation",
        "This checkpoint was chosen by these scores, so they flatter it slightly.\n\n" + "\n".join(table)
        if scores
        else "The run had no validation data.",
        "## Training",
        f"These are the weights after step {step} of the last stage. Options at their defaults are left out.",
        f"```yaml\n{yaml.safe_dump(summary.stages, sort_keys=False)}```",
    ).save(folder / CARD)
