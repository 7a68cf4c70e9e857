"""The model card of a trained model."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import yaml
from huggingface_hub import EvalResult, ModelCardData

from ..model.configuration_grit import GritConfig
from .model_card import CARD, REPOSITORY_ID, build_card, hub_id, task_of

logger = logging.getLogger(__name__)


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


def _dataset_ids(names: Any) -> list[str]:
    names = names if isinstance(names, list) else [names]
    return [name for name in names if isinstance(name, str) and REPOSITORY_ID.fullmatch(name)]


def keep_hub_datasets(metadata: ModelCardData) -> None:
    """Leave out data sets that have no Hub id (owner/name), and results on them: the Hub links both by id."""
    metadata.datasets = _dataset_ids(metadata.datasets) or None
    metadata.eval_results = [
        result for result in metadata.eval_results or () if _dataset_ids(result.dataset_type)
    ] or None
    if metadata.eval_results is None:
        metadata.model_name = None


def write_model_card(
    folder: Path, config: GritConfig, summary: TrainingSummary, step: int, scores: dict[str, float]
) -> None:
    scored = " + ".join(map(_public_name, summary.validation_data or summary.data))
    results = [
        EvalResult(task_of(config), scored, scored, name, round(value, 4), dataset_split="validation")
        for name, value in scores.items()
    ]
    if unknown := [name for name in summary.datasets or () if not _dataset_ids(name)]:
        logger.warning("The card leaves out the data sets %s: the Hub expects ids, as owner/name.", ", ".join(unknown))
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
    card = build_card(
        config,
        summary.inherited | {key: value for key, value in metadata.items() if value},
        f", trained with transformers-grit from {start} on {data}. It knows only that data, and shares its biases."
        + (f"\n\n{summary.notes}" if summary.notes else ""),
        "## Validation",
        f"On `{scored}`. This checkpoint was chosen by these scores, so they flatter it slightly.\n\n"
        + "\n".join(table)
        if scores
        else "The run had no validation data.",
        "## Training",
        f"These are the weights after step {step} of the last stage. Options at their defaults are left out.",
        f"```yaml\n{yaml.safe_dump(summary.stages, sort_keys=False)}```",
    )
    keep_hub_datasets(cast(ModelCardData, card.data))
    card.save(folder / CARD)
