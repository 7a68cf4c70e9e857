"""Caption data in any common layout as `datasets` objects, with its check and its augmentation.

The names are imported on first use: they need the `eval` extra, and `grit score` reads with `common` without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .captions import *  # noqa: F403

__all__ = ["EMOTIONS", "CaptionCollator", "CaptionSource", "DataReport"]  # noqa: F405
__all__ += ["caption_augmentation", "check_dataset", "load_captions", "load_split"]  # noqa: F405


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".captions", __name__), name)
