"""Leads the Auto classes and `pipeline` to our classes for a GRIT model, and changes nothing for any other model.

Transformers renames `image-to-text` to `image-text-to-text` before it reads its registry, so we take that entry.
"""

import logging
import pkgutil
import traceback
from typing import Any

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageTextToText,
    AutoModelForObjectDetection,
    AutoProcessor,
    AutoTokenizer,
    pipeline,
)
from transformers.pipelines import PIPELINE_REGISTRY

from .bundled.models import BUNDLED_MODELS
from .model.adapters import NAMED_BASES
from .model.configuration_grit import GritConfig
from .model.image_processing_grit import GritImageProcessor
from .model.modeling_detection import GritForObjectDetection
from .model.modeling_features import GritModel
from .model.modeling_grit import GritForCaptioning
from .model.pipelines.captioning import GritCaptioningPipeline
from .model.pipelines.detection import GritDetectionPipeline
from .model.pipelines.features import GritFeaturePipeline
from .model.processing_grit import GritProcessor
from .model.tokenization_grit import GritTokenizer


def _is_grit(model_or_config: Any) -> bool:
    # Not `isinstance`: the model may be wrapped by PEFT, or come from a folder's copy of the code.
    return getattr(getattr(model_or_config, "config", model_or_config), "model_type", None) == GritConfig.model_type


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """False for the notice that `image-to-text` is gone, if the model is ours.

    For GRIT the notice is untrue, and a stray argument in it makes `logging` print a traceback. The record does not
    name the model, so that is read from the arguments of the running `pipeline` call.
    """
    if "`image-to-text` has been removed" not in str(record.msg):
        return True
    calls = (frame.f_locals for frame, _ in traceback.walk_stack(None) if frame.f_code is pipeline.__code__)
    arguments: dict[str, Any] = next(calls, {})
    return not (_is_grit(arguments.get("model")) or _is_grit(arguments.get("config")))


def _route(task_name: str, our_pipeline: type) -> None:
    # `register_pipeline` would log that it overwrites the task, and drop the task's default model.
    task = PIPELINE_REGISTRY.supported_tasks[task_name]
    usual_pipeline: Any = pkgutil.resolve_name(task["impl"]) if isinstance(task["impl"], str) else task["impl"]

    class PipelineRouter(usual_pipeline):
        """Inherits the flags that tell `pipeline` what to load, and is never instantiated itself."""

        def __new__(cls, model: Any, **kwargs: Any) -> Any:
            return (our_pipeline if _is_grit(model) else usual_pipeline)(model=model, **kwargs)

    task["impl"] = PipelineRouter


def register() -> None:
    AutoConfig.register(GritConfig.model_type, GritConfig)
    AutoModel.register(GritConfig, GritModel)
    AutoModelForImageTextToText.register(GritConfig, GritForCaptioning)
    AutoModelForObjectDetection.register(GritConfig, GritForObjectDetection)
    AutoImageProcessor.register(
        GritConfig, image_processor_classes={"pil": GritImageProcessor, "torchvision": GritImageProcessor}
    )
    AutoTokenizer.register(GritConfig, GritTokenizer)
    AutoProcessor.register(GritConfig, GritProcessor)

    # With these, saving also copies their code into the folder. The other classes do so by themselves.
    GritConfig.register_for_auto_class()
    GritTokenizer.register_for_auto_class()

    NAMED_BASES.update({name: model.folder for name, model in BUNDLED_MODELS.items()})
    _route("image-text-to-text", GritCaptioningPipeline)
    _route("image-feature-extraction", GritFeaturePipeline)
    _route("object-detection", GritDetectionPipeline)
    logging.getLogger(pipeline.__module__).addFilter(_is_worth_logging)
