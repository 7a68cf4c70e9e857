"""GRIT, the grid- and region-based image captioner, for Hugging Face Transformers."""

from .bundled.models import grit_mini, grit_small, grit_wide
from .hub.names import add_names
from .model.configuration_grit import GritConfig
from .model.cpu.inference import quantize
from .model.image_processing_grit import GritImageProcessor
from .model.modeling_detection import GritForObjectDetection
from .model.modeling_features import GritModel
from .model.modeling_grit import GritForCaptioning
from .model.processing_grit import GritProcessor
from .model.tokenization_grit import GritTokenizer
from .registration import register as _register

__all__ = [
    "GritConfig",
    "GritForCaptioning",
    "GritForObjectDetection",
    "GritImageProcessor",
    "GritModel",
    "GritProcessor",
    "GritTokenizer",
    "add_names",
    "grit_mini",
    "grit_small",
    "grit_wide",
    "quantize",
]

_register()
