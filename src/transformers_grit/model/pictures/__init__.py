"""Reading a picture."""

from .reading import to_rgb

__all__ = ["to_rgb"]
