"""The `grit` command. A subcommand imports what it needs only when it runs."""

import logging
import sys

import typer
from transformers.utils.logging import set_tqdm_hook

from .caption import caption
from .convert import convert
from .demo import demo
from .detect import detect
from .download import download
from .evaluate import evaluate
from .push import push
from .score import score
from .train import CONTEXT_SETTINGS, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(caption)
app.command()(detect)
app.command()(download)
app.command()(convert)
app.command()(evaluate)
app.command()(score)
app.command(context_settings=CONTEXT_SETTINGS)(train)
app.command()(push)
app.command()(demo)


@app.callback()
def grit() -> None:
    """Caption pictures with GRIT; download, train, score and publish its models."""


def main() -> None:
    logger, handler = logging.getLogger("transformers_grit"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    # Transformers draws a bar for every model that it reads or writes. Those of downloads stay.
    hook = set_tqdm_hook(lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True}))
    try:
        app(prog_name="grit")
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        sys.exit(f"grit: {error}")
    finally:
        logger.removeHandler(handler)
        set_tqdm_hook(hook)
