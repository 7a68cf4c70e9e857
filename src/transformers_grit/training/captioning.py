"""A captioner's stages as tasks for the loop."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from datasets import Dataset

from ..data import CaptionCollator, caption_augmentation
from ..evaluation.batches import Batch, Row
from ..hub.loading import load_captioner
from ..model.modeling_grit import IGNORE_INDEX
from ..model.processing_grit import GritProcessor
from .batches import TrainingBatches
from .caption_objectives import CrossEntropy, SelfCritical
from .corpus import CaptionCorpus, Data, joined
from .corpus_fitting import fit_to_corpus
from .defaults import after_reading, has_fixed_labels
from .feature_cache import FeatureCache, cache_features, with_features
from .initial_model import initial_captioner
from .input_dropout import InputDropout
from .loop import Task
from .lora import Adapter
from .names import is_untaught, unfamiliar_names
from .objective import Objective
from .recipe import Recipe, Stage
from .remembering import photos_to_remember, with_captions
from .rewards import CiderReward, RewardBySource
from .styles import with_styles
from .validation import Validation, caption_rows, report_change, score_validation, validate


def _collate(
    collator: CaptionCollator, cache: FeatureCache | None, styles: dict[str, int] | None, rows: Sequence[Row]
) -> Batch:
    batch: Batch = collator(with_features(rows, cache)) | {"references": [row["captions"] for row in rows]}
    is_wordless = (batch["labels"] != IGNORE_INDEX).sum(1) <= 2  # such as "?!", which would teach it to say nothing
    batch["labels"][is_wordless, 1:] = IGNORE_INDEX
    return with_styles(batch, styles) if styles else batch


@dataclass
class CaptionTraining:
    """A recipe's data, and the model that its next stage starts from.

    Attributes:
        original: The model as it was found, with its processor, until `look_back` has used them.
        remembered: Other photos, which `look_back` gives that model's captions.
    """

    recipe: Recipe
    accelerator: Accelerator
    corpus: CaptionCorpus
    model: Any
    processor: Any
    new_tokens: list[int] = field(default_factory=list)
    adapter: Adapter | None = None
    original: tuple[Any, Any] | None = None
    remembered: Dataset | None = None
    before: Validation | None = None

    @classmethod
    def start(cls, recipe: Recipe, accelerator: Accelerator, model: Any, processor: Any) -> "CaptionTraining":
        if recipe.lora and (model is not None or recipe.model.pretrained is None):
            raise ValueError("An adapter names its base, so lora needs that as model.pretrained.")
        if model is None:
            model, processor = initial_captioner(recipe.model)
        old_tokenizer = processor.tokenizer
        can_caption = not is_untaught(model, old_tokenizer)
        if (recipe.lora or recipe.remember) and not can_caption:
            raise ValueError("lora and remember need a model that can caption already.")
        corpus = CaptionCorpus.load(recipe)
        recipe = after_reading(recipe, corpus, model.config) if recipe.auto else recipe
        for stage in recipe.resolved_stages():
            if not isinstance(corpus.train, Dataset) and (stage.cache_features or stage.max_steps is None):
                raise ValueError("A stream has no known length or order: set max_steps, and don't set cache_features.")
            if stage.reward_by_source and not isinstance(corpus.train, Dataset):
                raise ValueError("reward_by_source reads all captions first, which a stream does not allow.")
        adapter = Adapter.of(model, str(recipe.model.pretrained), bool(recipe.push_to_hub)) if recipe.lora else None
        training = cls(recipe, accelerator, corpus, model, processor, adapter=adapter)
        if recipe.remember:
            if not isinstance(corpus.train, Dataset):
                raise ValueError("remember can't be mixed into a stream.")
            photos = photos_to_remember(recipe.remember, len(corpus.train))
            training.remembered = corpus.held_out.removed_from(photos, recipe.remember)
        # The copy shares the extractor, which is most of a model.
        looks_back = can_caption and (recipe.auto or recipe.remember)
        original = copy.deepcopy(model, {id(model.extractor): model.extractor}) if looks_back else None
        has_names = can_caption and model.name_network is not None
        unlearned = unfamiliar_names(model.name_network, old_tokenizer, corpus.captions()) if has_names else set()
        training.processor = fit_to_corpus(model, processor, corpus, recipe)
        if original is not None:
            training.original = original.eval(), GritProcessor(training.processor.image_processor, old_tokenizer)
        old, new = old_tokenizer.get_vocab(), training.processor.tokenizer.get_vocab()
        if can_caption:
            training.new_tokens = sorted(new[token] for token in new.keys() - (old.keys() - unlearned))
        if adapter is not None and recipe.lora:
            adapter.add_to(model, recipe.lora, training.new_tokens)
        return training

    def look_back(self) -> None:
        """Caption what is needed of the starting model. It waits for the run's folder, where features are cached."""
        if self.original is None:
            return
        if self.recipe.auto and self.corpus.validation is not None:
            self.before = score_validation(self._caption(*self.original, self.corpus.validation), None, True)
        if self.remembered is not None:
            rows = self._caption(*self.original, self.remembered)
            self.remembered = with_captions(self.remembered, [row["caption"] for row in rows])
        self.original = None

    def report(self, folder: Path) -> None:
        """Compare the model in `folder` with the starting one."""
        if self.before is not None and self.corpus.validation is not None:
            self.continue_from(folder)
            after = score_validation(self._caption(self.model, self.processor, self.corpus.validation), None, True)
            report_change(self.before, after, has_fixed_labels(self.corpus))

    def save_model(self, model: Any, folder: Path) -> None:
        if self.adapter is None:
            model.save_pretrained(folder)
        else:
            self.adapter.save(model, folder)

    def data_digest(self) -> str:
        return self.corpus.digest()

    def continue_from(self, folder: Path) -> None:
        if self.adapter is None:
            self.model, self.processor = load_captioner(str(folder), device="cpu")
        else:
            self.adapter.restore(self.model, folder)

    def task(self, stage: Stage, seed: int) -> Task:
        corpus, processor = self.corpus, self.processor
        augmentation = caption_augmentation() if stage.augment else None
        collator = CaptionCollator(processor, augmentation, self.model.config.emotions, stage.max_caption_tokens)
        train, cache = corpus.train, self._cache(stage, corpus.train)
        if self.remembered is not None:
            train = joined([train, self.remembered])
            if cache is not None:
                cache.following = self._cache(stage, self.remembered)
        collate = partial(_collate, collator, cache, self.model.config.styles)
        batches = TrainingBatches.of_stage(train, collate, stage, seed, self.accelerator, self.recipe.num_workers)
        cache = self._cache(stage, corpus.validation)
        evaluate = partial(
            validate,
            processor=processor,
            dataset=corpus.validation,
            cache=cache,
            batch_size=batches.part_size,
            in_detail=self.recipe.auto or stage.best_by != "cider",
        )
        return Task(self._objective(stage), batches, evaluate, stage.best_by, self.new_tokens)

    def _caption(self, model: Any, processor: Any, dataset: Data) -> list[Row]:
        stages = self.recipe.resolved_stages()
        stage = stages[-1] if self.original is None else stages[0]
        model = model.to(self.accelerator.device).eval()
        return caption_rows(
            model, processor, dataset, self._cache(stage, dataset), stage.batch_size // stage.accumulation or 1
        )

    def _objective(self, stage: Stage) -> Objective:
        input_dropout = InputDropout(stage.hide_features, stage.hide_channels, stage.hide_words)
        if stage.objective == "cross_entropy":
            return CrossEntropy(self.model, input_dropout, stage.lead_share)
        reward = (
            RewardBySource(self.corpus.references_by_source(), stage.reward_eos)
            if stage.reward_by_source
            else CiderReward(self.corpus.references(), stage.reward_eos)
        )
        options = (stage.num_samples, input_dropout, stage.lead_share, stage.keep_cross_entropy)
        return SelfCritical(self.model, self.processor.tokenizer, reward, *options)

    def _cache(self, stage: Stage, dataset: Data | None) -> FeatureCache | None:
        if not stage.cache_features or not isinstance(dataset, Dataset):
            return None
        return cache_features(self.model, self.processor, dataset, self.recipe.cache_root, self.accelerator)
