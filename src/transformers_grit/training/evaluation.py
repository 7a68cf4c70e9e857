"""Captioning a data set with one model or an ensemble, and the files that report it."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import Dataset, Image

from ..data import check_dataset
from ..data.collator import open_photo
from ..data.photo_sources import readable
from ..data.report import BROKEN_PHOTO, MISSING_PHOTO
from ..metrics import (
    CaptionRow,
    Scores,
    collapse_repeats,
    score_captions,
    write_coco_results,
    write_html_report,
    write_predictions,
)
from ..model.image_processing_grit import NOCAPS_SIZE, RELEASE_SIZE
from .batches import Row
from .caption_objectives import spaced
from .prediction import caption_batch, map_batches

logger = logging.getLogger(__name__)

RESULTS_FILE = "results.json"
PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"
PAGE_FILE = "report.html"


def checked_for_evaluation(dataset: Dataset, skip_broken: bool) -> Dataset:
    """Scores on fewer photos are not comparable, so leaving any out must be asked for."""
    checked, report = check_dataset(dataset.cast_column("image", Image(decode=False)), require_captions=False)
    if not skip_broken and {MISSING_PHOTO, BROKEN_PHOTO} & report.problems.keys():
        raise ValueError(f"Some photos can't be read:\n{report}\nMend them, or pass --skip-broken to leave them out.")
    if report:
        logger.warning("Left out:\n%s", report)
    return checked


def caption_dataset(
    captioners: Sequence[tuple[Any, Any]],
    dataset: Dataset,
    batch_size: int,
    release_protocol: bool = False,
    nocaps: bool = False,
    **options: Any,
) -> list[CaptionRow]:
    """One row an image, in order. Several (model, processor) pairs make an ensemble; `options` go to `generate`."""
    models, processors = zip(*captioners, strict=True)
    tokenizer = processors[0].tokenizer
    for model, processor in captioners:
        if processor.tokenizer.get_vocab() != tokenizer.get_vocab():
            raise ValueError(f"An ensemble needs one vocabulary, but that of {model.name_or_path} differs.")
        model.config.padded_batches |= release_protocol
    # nocaps' rule stands in for the release's usual one. A model with a size of its own keeps that.
    sizes = [NOCAPS_SIZE if nocaps and p.image_processor.size == RELEASE_SIZE else None for p in processors]

    def caption(rows: list[Row]) -> list[CaptionRow]:
        batches = [
            dict(processor.image_processor([readable(row["image"]) for row in rows], size=size, return_tensors="pt"))
            for processor, size in zip(processors, sizes, strict=True)
        ]
        return [
            CaptionRow(
                prediction=collapse_repeats(result["caption"]) if release_protocol else result["caption"],
                references=row["captions"],
                image_id=row["image_id"],
                image=row["image"]["path"] or None,
                domain=row.get("domain") or None,
            )
            for row, result in zip(rows, caption_batch(models, tokenizer, batches, **options), strict=True)
        ]

    return map_batches(caption, dataset, batch_size, "Captioning")


@dataclass
class Photos(Sequence[Any]):
    """A data set's photos, opened as they are asked for."""

    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return open_photo(self.dataset[int(index)]["image"])


def write_evaluation(
    folder: Path, name: str, rows: list[CaptionRow], dataset: Dataset, metrics: Sequence[str], **score_options: Any
) -> Scores | None:
    """Write the results, scores and page. There are no scores without references, unless CLIPScore is asked for."""
    write_coco_results(folder / RESULTS_FILE, rows)  # first, so that a failing metric does not cost the captions
    with_references = [index for index, row in enumerate(rows) if row.references]
    if not with_references:
        metrics = [metric for metric in metrics if metric == "clip_score"]
        logger.warning("This split has no references. %s is ready for an evaluation server.", folder / RESULTS_FILE)
    elif len(with_references) < len(rows):
        logger.warning("%d images have no references and are not scored.", len(rows) - len(with_references))
        rows, dataset = [rows[index] for index in with_references], dataset.select(with_references)
    # As they are scored, so that `grit score` gives the same numbers whatever the data's layout and script.
    scored = [replace(r, prediction=spaced(r.prediction), references=list(map(spaced, r.references))) for r in rows]
    write_predictions(folder / PREDICTIONS_FILE, scored)
    scores = None
    if metrics:
        scores = score_captions(
            [row.prediction for row in scored],
            [row.references for row in scored],
            metrics,
            domains=[row.domain for row in rows],
            images=Photos(dataset),
            **score_options,
        )
        (folder / SCORES_FILE).write_text(json.dumps(scores.to_dict(), indent=2) + "\n", encoding="utf-8")
    write_html_report(folder / PAGE_FILE, {name: (rows, scores)}, Photos(dataset))
    return scores
