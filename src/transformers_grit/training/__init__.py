"""One Accelerate loop, and the objectives that plug into it."""

from .recipe import DetectionRecipe, Recipe
from .recipe_files import load_recipe
from .run import train
from .trainer_metrics import CaptionMetrics
from .vocabulary import adapt_vocabulary, unknown_share

__all__ = ["CaptionMetrics", "DetectionRecipe", "Recipe", "adapt_vocabulary", "load_recipe", "train", "unknown_share"]
