"""What a training run is told to do. `grit train --help` lists the keys from these docstrings."""

import os
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ..data import CaptionSource
from ..data.detection import DetectionSource, Exclusion

Part = Literal[
    "stem",
    "backbone",
    "region_network",
    "extractor",
    "grid_network",
    "caption_generator",
    "detection_heads",
    "attribute_head",
]
# The field that a bare string stands for.
SHORT_FORMS = {"model": "pretrained", "push_to_hub": "repo_id"}


def _as_text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, int | date) and not isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_sources(value: Any) -> Any:
    return [{"path": item} if isinstance(item, str | os.PathLike) else item for item in _as_list(value)]


Location = Annotated[str, BeforeValidator(_as_text)]
Share = Annotated[float, Field(ge=0, lt=1)]
Sources = Annotated[list[CaptionSource], BeforeValidator(_as_sources)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ModelOptions(Options):
    """
    Attributes:
        pretrained: A captioner's or detector's folder or repository, or a bundled model. `--model NAME` is short for
            it.
        backbone: Instead, a pretrained backbone of timm or transformers. The rest is new.
        detector: With `pretrained`, a GRIT detector whose backbone and region network the captioner takes. With
            `backbone`, a detector of the DETR family.
        names: A file of names to copy. A new model needs SigLIP as its backbone; a model with names gains these.
        config: Fields of `GritConfig`.
        image_size: The image processor's `size`.
        image_mean: Its mean of each channel.
        image_std: Its standard deviation of each channel.
        allow_unloaded: Starts of the names of weights that may be left out or made anew.
    """

    pretrained: Location | None = None
    backbone: Location | None = None
    detector: Location | None = None
    names: Location | None = None
    config: dict[str, Any] = {}
    image_size: dict[str, int] | None = None
    image_mean: tuple[float, float, float] | None = None
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    allow_unloaded: Annotated[list[str], BeforeValidator(_as_list)] = []

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.pretrained and self.backbone:
            raise ValueError("give either pretrained or backbone; a pretrained model has its backbone")
        if self.detector and not (self.pretrained or self.backbone):
            raise ValueError("detector goes with pretrained or backbone; a new captioner names ours as pretrained")
        if self.names and not (self.pretrained or self.backbone):
            raise ValueError("names need a pretrained model that has names, or SigLIP as the backbone")
        return self


class VocabularyOptions(Options):
    """
    Attributes:
        mode: `extend` adds the captions' words, `new` has only those, and `keep` changes nothing.
        min_count: How often a word must occur to get a token.
        tokenizer: A Hub tokenizer to use instead.
        as_written: Captions keep their case and punctuation, and rarer words are spelled.
    """

    mode: Literal["extend", "keep", "new"] = "extend"
    min_count: PositiveInt = 5
    tokenizer: Location | None = None
    as_written: bool = False

    @model_validator(mode="after")
    def _can_change(self) -> Self:
        if self.as_written and (self.mode == "keep" or self.tokenizer):
            raise ValueError("as_written adds to the vocabulary, so it can't go with `mode: keep` or a tokenizer")
        return self


class CardOptions(Options):
    """
    Attributes:
        license: By default the starting model's, as are `language` and `datasets`.
        language: That of the captions.
        notes: A paragraph for the card.
        datasets: The Hub ids of the training data.
    """

    license: str | None = None
    language: str | None = None
    notes: str | None = None
    datasets: list[str] | None = None


class HubOptions(Options):
    """
    Attributes:
        repo_id: owner/name. `--push-to-hub REPO_ID` is short for it.
        private: Make a new repository private, and refuse a public one.
    """

    repo_id: str
    private: bool | None = None


class StageOptions(Options):
    """What may differ from stage to stage. At the top of a recipe, these are the defaults of all its stages.

    Attributes:
        objective: `cross_entropy`, `self_critical` or `detection`.
        epochs: Passes over the data.
        max_steps: Replaces `epochs`. A stream needs it, and counts it as one epoch.
        batch_size: Images in an update, over all processes. An image brings all its captions.
        accumulation: The parts in which a process runs its share. It saves memory and leaves the update as it is.
        learning_rate: AdamW's.
        learning_rates: By part, as in `{backbone: 1e-5}`. An inner part overrides an outer one.
        new_word_rate: Multiplies the rate of new tokens, and of names that the model has hardly seen. Not under FSDP.
        freeze: Parts that neither learn nor use dropout: extractor (which holds backbone, its stem, and
            region_network), grid_network, caption_generator, detection_heads, attribute_head.
        schedule: `constant`, or `linear` or `cosine` down to zero.
        warmup_epochs: The length of a linear rise of the rate.
        warmup_steps: The same, in steps.
        warmup_from: The share of the rate that it rises from.
        drop_after_epochs: The rate falls tenfold after each of these.
        betas: AdamW's; by default [0.9, 0.99].
        weight_decay: Biases and norms don't decay.
        max_grad_norm: Where the gradient is clipped.
        augment: Use the paper's augmentation.
        hide_features: The share of an image's grid cells and regions that each step hides, against overfitting.
        hide_channels: The same for their channels.
        hide_words: The same for the words read so far, in `cross_entropy`.
        lead_share: Of the captions that open with their best-fitting name, the share that get it as the lead. At 0 the
            model chooses its leads as when it captions.
        cache_features: Run a frozen extractor once a photo. Not with `augment`.
        gradient_checkpointing: Saves memory, and takes longer.
        max_caption_tokens: Longer captions are cut.
        num_samples: The captions that `self_critical` draws for an image.
        reward_eos: Whether its reward counts a caption's end as a word. The paper's does not.
        reward_by_source: Whether each entry of `data` has document frequencies of its own.
        keep_cross_entropy: The weight of a cross-entropy term in `self_critical`; by default 0, or 0.1 for a model
            with names, which would drift into listing them.
        evaluate_every: In steps; by default an epoch. An evaluation also saves, and shows sample captions.
        best_by: The score that picks the best model: `cider`, `exact` (the share of captions that equal a reference)
            or `log_prob` (the references' mean log-probability a token).
        patience: Stop after so many evaluations in a row without a better score.
        save_every: Steps between checkpoints.
        log_every: Steps between lines of the log.
    """

    objective: Literal["cross_entropy", "self_critical", "detection"] = "cross_entropy"
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 16
    accumulation: PositiveInt = 1

    learning_rate: PositiveFloat = 1e-4
    learning_rates: dict[Part, PositiveFloat] = {}
    new_word_rate: PositiveFloat = 1
    freeze: Annotated[list[Part], BeforeValidator(_as_list)] = []
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_epochs: NonNegativeFloat = 0
    warmup_steps: NonNegativeInt = 0
    warmup_from: Annotated[float, Field(ge=0, le=1)] = 0.1
    drop_after_epochs: Annotated[list[PositiveFloat], BeforeValidator(_as_list)] = []
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat | None = None

    augment: bool = False
    hide_features: Share = 0
    hide_channels: Share = 0
    hide_words: Share = 0
    lead_share: Annotated[float, Field(ge=0, le=1)] = 0
    cache_features: bool = False
    gradient_checkpointing: bool = False
    max_caption_tokens: Annotated[int, Field(ge=3)] = 54
    num_samples: Annotated[int, Field(ge=2)] = 5
    reward_eos: bool = True
    reward_by_source: bool = False
    keep_cross_entropy: NonNegativeFloat | None = None

    evaluate_every: PositiveInt | None = None
    best_by: Literal["cider", "exact", "log_prob"] = "cider"
    patience: PositiveInt | None = None
    save_every: PositiveInt = 500
    log_every: PositiveInt = 50


class Stage(StageOptions):
    """
    Attributes:
        name: Its folder's name, after its number; by default the objective.
    """

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None

    def check(self) -> None:
        cached = "backbone" if self.objective == "detection" else "extractor"
        if self.cache_features and not {cached, "extractor"} & set(self.freeze):
            raise ValueError(f"cache_features needs `freeze: [{cached}]`, or the cached features would go stale")
        if self.objective == "detection" and (self.hide_features or self.hide_channels or self.hide_words):
            raise ValueError("hide_features, hide_channels and hide_words are for a captioner")
        if self.objective == "detection" and (self.lead_share or self.new_word_rate != 1 or self.best_by != "cider"):
            raise ValueError("lead_share, new_word_rate and best_by are for a captioner")
        if self.cache_features and self.augment:
            raise ValueError("cache_features stores each photo once, so it can't be combined with augment")


class RunOptions(StageOptions):
    """What the recipes of captioners and detectors share.

    Attributes:
        output_dir: A new or empty folder, or that of this same run.
        max_validation_images: Validate on the first so many of each source; of a stream, 5,000 by default.
        model: The model to start from.
        stages: A list of stages. Each starts from the best model of the last.
        card: What the model card says.
        push_to_hub: A repository to push each best model to.
        seed: Of new weights, the data's order and dropout.
        mixed_precision: `no`, `fp16` or `bf16`; by default the launcher's. A CPU ignores `fp16`.
        num_workers: Processes that load the data.
        trackers: Accelerate's, such as `tensorboard` or `wandb`.
        cache_dir: Where features are cached; by default `output_dir/features`.
    """

    output_dir: Location
    max_validation_images: PositiveInt | None = None
    model: ModelOptions = ModelOptions()
    stages: list[Stage] = []
    card: CardOptions = CardOptions()
    push_to_hub: HubOptions | None = None

    seed: NonNegativeInt = 0
    mixed_precision: Literal["no", "fp16", "bf16"] | None = None
    num_workers: NonNegativeInt = 0
    trackers: Annotated[list[str], BeforeValidator(_as_list)] = []
    cache_dir: Location | None = None

    @model_validator(mode="before")
    @classmethod
    def _shorthands(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key, field in SHORT_FORMS.items():
            if isinstance(values.get(key), str | os.PathLike):
                values = values | {key: {field: values[key]}}
        if values.get("mixed_precision") is False:  # how YAML reads a bare `no`
            values = values | {"mixed_precision": "no"}
        return values

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        for stage in self.resolved_stages():
            stage.check()
            if (stage.objective == "detection") != isinstance(self, DetectionRecipe):
                raise ValueError(
                    "a recipe trains a detector or a captioner; start the captioner's from the detector's folder"
                )
        return self

    @property
    def cache_root(self) -> Path:
        return Path(self.cache_dir or Path(self.output_dir) / "features").expanduser()

    def resolved_stages(self) -> list[Stage]:
        """The stages with the recipe's defaults filled in, each named as its folder is."""
        defaults = self.model_dump(include=set(StageOptions.model_fields))
        stages = [Stage(**defaults | stage.model_dump(exclude_unset=True)) for stage in self.stages or [Stage()]]
        for number, stage in enumerate(stages, start=1):
            stage.name = f"{number}-{stage.name or stage.objective}"
        return stages


class Recipe(RunOptions):
    """A captioner's recipe.

    Attributes:
        data: A path, a source or a list of them.
        validation_data: The same. By default each source's validation split, or some of its images. Validation photos
            are left out of training.
        vocabulary: How the captions change the model's words.
        learn_lengths: Learn `--length short` and `long` from the captions of under 7 and over 11 words. The default
            caption is then learned from the rest.
        auto: Choose the model, the vocabulary and the stages' keys from the data, where they are not set. It is on
            when no recipe is given.
        lora: Train an adapter of this rank.
        remember: A folder of other photos, on which the model keeps its skill.
    """

    data: Annotated[Sources, Field(min_length=1)]
    validation_data: Sources = []
    vocabulary: VocabularyOptions = VocabularyOptions()
    learn_lengths: bool = False
    auto: bool = False
    lora: Annotated[int, Field(gt=0, strict=True)] | None = None
    remember: Location | None = None

    @model_validator(mode="after")
    def _keeps_the_start(self) -> Self:
        model = self.model
        replaces_words = self.vocabulary.mode == "new" or self.vocabulary.tokenizer
        if (self.lora or self.remember) and (replaces_words or model.backbone):
            raise ValueError("lora and remember need a pretrained captioner, whose vocabulary is extended or kept")
        if self.lora and (model.detector or model.names or model.config or model.allow_unloaded):
            raise ValueError("an adapter can't change its base's detector, names or config")
        return self


class DetectionRecipe(RunOptions):
    """A detector's recipe.

    Attributes:
        data: Sources of boxes.
        label_map: A JSON file of class names and ids. Without it, classes are merged by name.
        attributes: Whether to learn the data's attributes.
        exclude: Caption data sets whose validation and test photos are left out.
        short_sides: The sizes that `augment` scales a photo to; by default 480 to 800.
        max_side: The longest that the other side may get.
    """

    objective: Literal["detection"] = "detection"
    data: Annotated[list[DetectionSource], BeforeValidator(_as_list), Field(min_length=1)]
    label_map: Location | None = None
    attributes: bool = True
    exclude: Annotated[list[Exclusion], BeforeValidator(_as_list)] = []
    short_sides: Annotated[list[PositiveInt], BeforeValidator(_as_list), Field(min_length=1)] = [*range(480, 801, 32)]
    max_side: PositiveInt = 1333
