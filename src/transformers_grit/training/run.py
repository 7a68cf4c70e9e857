"""A whole run: its stages in turn, each from the best model of the last."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator, DistributedType
from accelerate.tracking import LOGGER_TYPE_TO_CLASS
from accelerate.utils import set_seed
from huggingface_hub.errors import StrictDataclassError
from transformers.utils.logging import set_tqdm_hook

from ..bundled.models import bundled_model
from ..distributed import on_cpu
from ..files import new_folder
from ..hub.cards import TrainingSummary, write_model_card
from ..hub.model_card import inherited_metadata
from .batches import derive_seed
from .captioning import CaptionTraining
from .defaults import before_reading
from .detection import DetectionTraining
from .loop import StageTrainer
from .old_checkpoints import match_checkpoint
from .optimization import frozen_modules
from .publisher import Publisher
from .recipe import DetectionRecipe, Recipe, RunOptions, Stage, StageOptions
from .recipe_paths import require_paths
from .run_folder import StageFolder, check_run_folder, claim_run_folder
from .unused_keys import unused_keys

logger = logging.getLogger(__name__)

# These change how a run is carried out and not what it learns, so they may differ when it resumes.
FREE_RUN_OPTIONS = {"output_dir", "cache_dir", "num_workers", "trackers", "mixed_precision", "card", "push_to_hub"}
FREE_STAGE_OPTIONS = {"accumulation", "gradient_checkpointing", "save_every", "log_every"}
UNSUPPORTED_ENGINES = {DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM, DistributedType.FSDP}


def _describe(stage: Stage) -> dict[str, Any]:
    return stage.model_dump(mode="json", exclude=FREE_STAGE_OPTIONS, exclude_defaults=True)


def _identity(recipe: RunOptions, model: Any) -> dict[str, Any]:
    # Defaults are left out, so that a run outlives the options that later versions add.
    left_out = {*FREE_RUN_OPTIONS, *StageOptions.model_fields, "stages", "auto"}  # what `auto` chose is in it
    return {
        "recipe": recipe.model_dump(mode="json", exclude=left_out, exclude_defaults=True),
        "stages": [_describe(stage) for stage in recipe.resolved_stages()],
        "given_model": None if model is None else model.name_or_path,
    }


def _accelerator(recipe: RunOptions) -> Accelerator:
    if unknown := set(recipe.trackers) - LOGGER_TYPE_TO_CLASS.keys():
        raise ValueError(f"trackers: {', '.join(unknown)} is not one of {', '.join(LOGGER_TYPE_TO_CLASS)}.")
    accelerator = Accelerator(
        cpu=on_cpu(),
        mixed_precision=recipe.mixed_precision,
        log_with=recipe.trackers or None,
        project_dir=str(Path(recipe.output_dir).expanduser()),
    )
    if (kind := accelerator.distributed_type) in UNSUPPORTED_ENGINES and not accelerator.is_fsdp2:
        raise ValueError(f"The launcher is set to {kind.value}. Training runs under DDP, or with `fsdp_version: 2`.")
    if missing := set(recipe.trackers) - set(map(str, accelerator.log_with)):  # Accelerate would go on without it
        raise ImportError(f"trackers: {', '.join(missing)} is not installed.")
    return accelerator


@contextmanager
def _progress_messages(is_main_process: bool) -> Iterator[None]:
    """Show our messages on the main process alone, also in a script that has not set up logging."""
    package = logging.getLogger("transformers_grit")
    level, handler = package.level, logging.StreamHandler()
    if not package.hasHandlers():
        package.addHandler(handler)
    package.setLevel((level or logging.INFO) if is_main_process else logging.ERROR)
    # Transformers draws a bar for every model that it loads or saves, on every process, and also into a log file.
    hook = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(hook)
        package.setLevel(level)
        package.removeHandler(handler)


def train(recipe: Recipe | DetectionRecipe, model: Any = None, processor: Any = None) -> Path:
    """Run `recipe`, or resume it, and return the folder of the last stage's best model.

    Args:
        model: A model to start from in place of `recipe.model`, with its `processor`. It may be changed in place.
    """
    if (model is None) != (processor is None):
        raise ValueError("Give a model together with its processor.")
    if model is not None:
        if recipe.model.config:
            raise ValueError("model.config can't change a model that is given. Pass those fields to from_pretrained.")
        model.float()  # half-precision weights would lose small updates; `mixed_precision` gives the speed
    output = Path(recipe.output_dir).expanduser()
    if isinstance(recipe, Recipe) and recipe.auto:
        check_run_folder(output, {})
        recipe = before_reading(recipe, has_model=model is not None)
    check_run_folder(output, _identity(recipe, model))
    require_paths(recipe, has_model=model is not None)
    accelerator = _accelerator(recipe)
    with _progress_messages(accelerator.is_main_process):
        set_seed(recipe.seed)
        kind: Any = DetectionTraining if isinstance(recipe, DetectionRecipe) else CaptionTraining
        try:
            training = kind.start(recipe, accelerator, model, processor)
        except StrictDataclassError as error:
            raise ValueError(f"model.config: {error}") from None
        recipe = training.recipe
        identity = _identity(recipe, model)
        for stage in recipe.resolved_stages():
            frozen_modules(training.model, stage.freeze)  # a later stage's mistake should not wait for its turn
        for key, reason in unused_keys(recipe, training.model).items():
            logger.warning("`%s` has no effect: %s.", key, reason)
        if recipe.mixed_precision == "fp16" and accelerator.device.type == "cpu":
            logger.warning("`mixed_precision` has no effect: a CPU does not train in fp16. Try bf16.")
        publisher = Publisher(recipe.push_to_hub if accelerator.is_main_process else None)
        with claim_run_folder(output, identity | {"training_data": training.data_digest()}, accelerator):
            accelerator.init_trackers(output.resolve().name)
            if isinstance(training, CaptionTraining):
                training.look_back()
            last = _run_stages(recipe, training, output, accelerator, publisher)
            if accelerator.is_main_process and not (output / "model").exists():
                with new_folder(output / "model") as scratch:
                    shutil.copytree(last.sound_model(), scratch, dirs_exist_ok=True)
            accelerator.wait_for_everyone()
            if isinstance(training, CaptionTraining):
                training.report(last.model)
        for tracker in accelerator.trackers:
            tracker.finish()
        logger.info("The trained model is in %s.", output / "model")
        publisher.push_result(output / "model")
    return output / "model"


def _save(
    training: CaptionTraining | DetectionTraining,
    summary: TrainingSummary,
    publisher: Publisher,
    model: Any,
    folder: Path,
    step: int,
    scores: dict[str, float],
) -> None:
    training.save_model(model, folder)
    training.processor.save_pretrained(folder)
    write_model_card(folder, model.config, summary, step, scores)
    publisher.push_progress(folder, f"Stage {summary.stages[-1]['name']}, step {step}")


def _run_stages(
    recipe: Recipe | DetectionRecipe, training: Any, output: Path, accelerator: Accelerator, publisher: Publisher
) -> StageFolder:
    stages = recipe.resolved_stages()
    folders = [StageFolder(output / str(stage.name), accelerator) for stage in stages]
    start = recipe.model.pretrained or recipe.model.backbone or training.model.name_or_path
    bundled = bundled_model(start) if start else None
    inherited = {} if recipe.model.backbone else inherited_metadata(str(bundled.bundle) if bundled else start)
    for number, (stage, folder) in enumerate(zip(stages, folders, strict=True)):
        if folder.model.exists():
            logger.info("Stage %s has finished already.", stage.name)
            continue
        if number:
            training.continue_from(folders[number - 1].sound_model())
        elif folder.saved.step:
            match_checkpoint(training.model, folder.checkpoint(folder.saved.step))
        summary = TrainingSummary(
            start=start,
            data=[source.path for source in recipe.data],
            stages=[_describe(done) for done in stages[: number + 1]],
            validation_data=[source.path for source in getattr(recipe, "validation_data", ())],
            inherited=inherited,
            **recipe.card.model_dump(),
        )
        task = training.task(stage, derive_seed(recipe.seed, number))
        save = partial(_save, training, summary, publisher)
        earlier_steps = sum(done.last_step() for done in folders[:number])
        StageTrainer(task, stage, folder, save, accelerator, earlier_steps).run()
        accelerator.free_memory()
    return folders[-1]
