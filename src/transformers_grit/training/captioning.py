"""A captioner's stages as tasks for the loop."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from datasets import Dataset

from ..data import CaptionCollator, caption_augmentation
from ..evaluation.batches import Batch, Row, map_batches
from ..evaluation.captions import caption_batch, spaced
from ..hub.loading import load_captioner
from ..metrics import score_captions
from .batches import TrainingBatches
from .caption_objectives import CiderReward, CrossEntropy, SelfCritical
from .corpus import CaptionCorpus, Data
from .corpus_fitting import fit_to_corpus
from .feature_cache import FeatureCache, cache_features, with_features
from .initial_model import initial_captioner
from .input_dropout import InputDropout
from .loop import Task
from .objective import Objective
from .recipe import Recipe, Stage

logger = logging.getLogger(__name__)

SAMPLE_CAPTIONS = 3


def _collate(collator: CaptionCollator, cache: FeatureCache | None, rows: Sequence[Row]) -> Batch:
    return collator(with_features(rows, cache)) | {"references": [row["captions"] for row in rows]}


def validate(
    model: Any, processor: Any, dataset: Data | None, cache: FeatureCache | None, batch_size: int
) -> dict[str, float]:
    if dataset is None:
        return {}
    collator = CaptionCollator(processor)

    def caption(rows: list[Row]) -> list[Row]:
        results = caption_batch([model], processor.tokenizer, [collator.images(with_features(rows, cache))])
        return [result | row | {"image": row["image"]["path"]} for result, row in zip(results, rows, strict=True)]

    results = map_batches(caption, dataset, batch_size, "Validating")
    for result in results[:: -(-len(results) // SAMPLE_CAPTIONS)]:
        logger.info("  %s: %s", Path(result["image"] or f"image {result['index']}").name, result["caption"])
    references = [list(map(spaced, result["captions"])) for result in results]
    scores = score_captions([spaced(result["caption"]) for result in results], references).overall
    emotions = {name.lower() for name in model.config.emotions or ()}
    if hits := [
        name == row["emotion"].lower() for row in results for name in row.get("emotions", ()) if name in emotions
    ]:
        scores["emotion_accuracy"] = sum(hits) / len(hits)
    return scores


@dataclass
class CaptionTraining:
    """A recipe's data, and the model that its next stage starts from."""

    recipe: Recipe
    accelerator: Accelerator
    corpus: CaptionCorpus
    model: Any
    processor: Any

    @classmethod
    def start(cls, recipe: Recipe, accelerator: Accelerator, model: Any, processor: Any) -> "CaptionTraining":
        if model is None:
            model, processor = initial_captioner(recipe.model)
        corpus = CaptionCorpus.load(recipe)
        for stage in recipe.resolved_stages():
            if not isinstance(corpus.train, Dataset) and (stage.cache_features or stage.max_steps is None):
                raise ValueError("A stream has no known length or order: set max_steps, and don't set cache_features.")
        processor = fit_to_corpus(model, processor, corpus, recipe)
        return cls(recipe, accelerator, corpus, model, processor)

    def data_digest(self) -> str:
        return self.corpus.digest()

    def continue_from(self, folder: Path) -> None:
        self.model, self.processor = load_captioner(str(folder), device="cpu")

    def task(self, stage: Stage, seed: int) -> Task:
        corpus, processor = self.corpus, self.processor
        augmentation = caption_augmentation() if stage.augment else None
        collator = CaptionCollator(processor, augmentation, self.model.config.emotions, stage.max_caption_tokens)
        collate = partial(_collate, collator, self._cache(stage, corpus.train))
        batches = TrainingBatches.of_stage(
            corpus.train, collate, stage, seed, self.accelerator, self.recipe.num_workers
        )
        cache = self._cache(stage, corpus.validation)
        evaluate = partial(
            validate, processor=processor, dataset=corpus.validation, cache=cache, batch_size=batches.part_size
        )
        return Task(self._objective(stage), batches, evaluate, "cider")

    def _objective(self, stage: Stage) -> Objective:
        input_dropout = InputDropout(stage.hide_features, stage.hide_channels, stage.hide_words)
        if stage.objective == "cross_entropy":
            return CrossEntropy(self.model, input_dropout, stage.lead_share)
        reward = CiderReward(self.corpus.references(), stage.reward_eos)
        tokenizer = self.processor.tokenizer
        return SelfCritical(self.model, tokenizer, reward, stage.num_samples, input_dropout, stage.lead_share)

    def _cache(self, stage: Stage, dataset: Data | None) -> FeatureCache | None:
        if not stage.cache_features or not isinstance(dataset, Dataset):
            return None
        return cache_features(self.model, self.processor, dataset, self.recipe.cache_root, self.accelerator)
