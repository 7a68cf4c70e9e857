"""The public name of `files.new_folder`."""

from ..files import is_unused as is_unused  # FORWARD
from ..files import new_folder
from ..files import require_unused as require_unused  # FORWARD

__all__ = ["new_folder"]
