"""A captioner's validation, and the comparison with its start that closes a run."""

import logging
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate.utils import send_to_device

from ..data import CaptionCollator
from ..evaluation.batches import Row, map_batches
from ..evaluation.captions import caption_batch, spaced
from ..metrics import score_captions
from ..model.search.likelihood import log_probabilities
from .corpus import Data
from .feature_cache import FeatureCache, with_features

logger = logging.getLogger(__name__)

SAMPLE_CAPTIONS = 3
COMPARED_SCORES = ("exact", "cider", "rouge_l")
COMPARED_CAPTIONS = 5
FEW_IMAGES = 20
# A run that ends below these, or that gains less, has learned little.
LITTLE_EXACT, LITTLE_ROUGE = 0.7, 0.25
LITTLE_CIDER_GAIN, LITTLE_ROUGE_GAIN = 0.05, 0.03


class Validation(NamedTuple):
    rows: list[Row]
    scores: dict[str, float]


@torch.no_grad()
def caption_rows(
    model: Any, processor: Any, dataset: Data, cache: FeatureCache | None, batch_size: int, reads: bool = False
) -> list[Row]:
    """Each row with its `caption`. If the model `reads` the references, also with their `log_prob` a token."""
    collator, tokenizer = CaptionCollator(processor), processor.tokenizer

    def caption(rows: list[Row]) -> list[Row]:
        batch = collator.images(with_features(rows, cache))
        if "pixel_values" in batch:
            pixels = (batch[name].to(model.device) for name in ("pixel_values", "pixel_mask"))
            batch = {"extracted_features": model.extractor(*pixels)}
        results = caption_batch([model], tokenizer, [batch])
        if reads:
            features = model.get_visual_features(**send_to_device(batch, model.device))
            texts = [text for row in rows for text in row["captions"]]
            images = [place for place, row in enumerate(rows) for _ in row["captions"]]
            limit = model.config.max_position_embeddings
            sums = log_probabilities(model, tokenizer, features, texts, images, limit)
            for place, total, ids in zip(images, sums, tokenizer(texts, verbose=False).input_ids, strict=True):
                share = total / (len(ids) - 1) / len(rows[place]["captions"])
                results[place]["log_prob"] = results[place].get("log_prob", 0) + share
        return [result | row | {"image": row["image"]["path"]} for result, row in zip(results, rows, strict=True)]

    return map_batches(caption, dataset, batch_size, "Captioning")


def score_validation(rows: list[Row], emotions: Any, in_detail: bool) -> Validation:
    references = [list(map(spaced, row["captions"])) for row in rows]
    with warnings.catch_warnings():
        if in_detail:  # other scores decide then
            warnings.filterwarnings("ignore", "CIDEr on a single image")
        scores = score_captions([spaced(row["caption"]) for row in rows], references).overall
    if in_detail:
        scores["exact"] = sum(row["caption"].split() in map(str.split, row["captions"]) for row in rows) / len(rows)
    if "log_prob" in rows[0]:
        scores["log_prob"] = sum(row["log_prob"] for row in rows) / len(rows)
    known = {name.lower() for name in emotions or ()}
    if hits := [name == row["emotion"].lower() for row in rows for name in row.get("emotions", ()) if name in known]:
        scores["emotion_accuracy"] = sum(hits) / len(hits)
    return Validation(rows, scores)


def _name(row: Row) -> str:
    return Path(row["image"] or f"image {row['index']}").name


def validate(
    model: Any, processor: Any, dataset: Data | None, cache: FeatureCache | None, batch_size: int, in_detail: bool
) -> dict[str, float]:
    if dataset is None:
        return {}
    rows = caption_rows(model, processor, dataset, cache, batch_size, reads=in_detail)
    for row in rows[:: -(-len(rows) // SAMPLE_CAPTIONS)]:
        logger.info("  %s: %s", _name(row), row["caption"])
    return score_validation(rows, model.config.emotions, in_detail).scores


def report_change(before: Validation, after: Validation, has_fixed_labels: bool) -> None:
    old, new, count = before.scores, after.scores, len(after.rows)
    title = f"On {count} validation photo{'s' * (count > 1)}"
    lines = ["", f"{title:<28}before   after"]
    lines += [f"  {key:<26}{old[key]:6.3f}  {new[key]:6.3f}" for key in COMPARED_SCORES if count > 1 or key != "cider"]
    for first, last in list(zip(before.rows, after.rows, strict=True))[:: -(-count // COMPARED_CAPTIONS)]:
        texts = {"reference": last["captions"][0], "before": first["caption"], "after": last["caption"]}
        lines += [_name(last), *(f"  {title:<11}{text}" for title, text in texts.items())]
    if count < FEW_IMAGES:
        lines.append("So few photos give only a rough figure. For a better one, hold more out: --data.validation_size")
    logger.info("\n".join(lines))
    gains_little = (
        new["cider"] - old["cider"] < LITTLE_CIDER_GAIN and new["rouge_l"] - old["rouge_l"] < LITTLE_ROUGE_GAIN
    )
    if has_fixed_labels and new["exact"] < LITTLE_EXACT:
        logger.warning(
            "The model learned little: only %.0f%% of the validation photos get their caption. Give each caption more "
            "photos (ten or more), join captions whose photos look alike, or train longer with --max-steps.",
            100 * new["exact"],
        )
    elif not has_fixed_labels and (gains_little or new["rouge_l"] < LITTLE_ROUGE):
        logger.warning(
            "The model learned little: its captions are %s. Add photos, word the captions more alike, or train longer "
            "with --max-steps. `grit evaluate --worst 20` finds captions that are on the wrong photo.",
            "hardly closer to the references than before" if gains_little else "still far from the references",
        )
