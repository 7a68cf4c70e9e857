"""What a training run is told to do. docs/training.md describes every key."""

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
    license: str | None = None
    language: str | None = None
    notes: str | None = None
    datasets: list[str] | None = None


class HubOptions(Options):
    repo_id: str
    private: bool | None = None


class StageOptions(Options):
    """What may differ from stage to stage. At the top of a recipe, these are the defaults of all its stages."""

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
    """What the recipes of captioners and detectors share."""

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
    """A captioner's recipe."""

    data: Annotated[Sources, Field(min_length=1)]
    validation_data: Sources = []
    vocabulary: VocabularyOptions = VocabularyOptions()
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
    objective: Literal["detection"] = "detection"
    data: Annotated[list[DetectionSource], BeforeValidator(_as_list), Field(min_length=1)]
    label_map: Location | None = None
    attributes: bool = True
    exclude: Annotated[list[Exclusion], BeforeValidator(_as_list)] = []
    short_sides: Annotated[list[PositiveInt], BeforeValidator(_as_list), Field(min_length=1)] = [*range(480, 801, 32)]
    max_side: PositiveInt = 1333
