"""The `grit` command. A subcommand imports what it needs only when it runs."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import typer
from typer.core import TyperCommand

from .caption import caption
from .convert import convert
from .demo import demo
from .detect import detect
from .download import download
from .evaluate import evaluate
from .push import push
from .score import score
from .serve import serve
from .train import CONTEXT_SETTINGS, train


class Command(TyperCommand):
    """Imports the package and transformers only once its arguments have been parsed."""

    def invoke(self, ctx: Any) -> Any:
        if import_package := ctx.obj:
            import_package()
        from transformers.utils.logging import set_tqdm_hook

        # Transformers draws a bar for every model that it reads or writes. Those of downloads stay.
        hook = set_tqdm_hook(lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True}))
        try:
            return super().invoke(ctx)
        finally:
            set_tqdm_hook(hook)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
command = partial(app.command, cls=Command)
command()(caption)
command()(detect)
command()(download)
command()(convert)
command()(evaluate)
command()(score)
command(context_settings=CONTEXT_SETTINGS)(train)
command()(push)
command()(demo)
command()(serve)


@app.callback()
def grit() -> None:
    """Caption pictures with GRIT; download, train, score and publish its models."""


def main(import_package: Callable[[], None] | None = None) -> None:
    """`import_package` comes from `grit_command`, which has put that off."""
    logger, handler = logging.getLogger("transformers_grit"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(prog_name="grit", obj=import_package)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        sys.exit(f"grit: {error}")
    finally:
        logger.removeHandler(handler)
