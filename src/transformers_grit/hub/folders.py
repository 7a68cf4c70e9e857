"""The public name of `files.new_folder`."""

from ..files import new_folder

__all__ = ["new_folder"]
