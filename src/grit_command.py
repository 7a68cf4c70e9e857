"""Starts `grit` without waiting for PyTorch, which help and a wrong flag don't need.

Importing `transformers_grit` registers its classes with transformers, and that takes seconds. So this file is outside
the package, and puts off the package's `__init__.py` until a command is about to run.
"""

import gc
import sys
from importlib.util import find_spec, module_from_spec
from typing import Any


def main() -> None:
    spec: Any = find_spec("transformers_grit")
    package = sys.modules[spec.name] = module_from_spec(spec)
    from transformers_grit import cli

    def import_package() -> None:
        # These imports make a great many objects that stay for good, which the collector would walk many times.
        gc.disable()
        try:
            spec.loader.exec_module(package)
        finally:
            gc.freeze()
            gc.enable()

    cli.main(import_package)


if __name__ == "__main__":
    main()
