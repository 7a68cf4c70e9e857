"""`grit train`"""

from typing import Annotated, Any

import typer

from .extras import needs_extra

CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def parse_overrides(arguments: list[str]) -> dict[str, Any]:
    """`--key value` and `--key=value`. A key without a value is true."""
    from ..training.recipe_files import read_override

    overrides: dict[str, Any] = {}
    remaining = list(arguments)
    while remaining:
        option = remaining.pop(0)
        if not option.startswith("--"):
            raise ValueError(f"{option!r} belongs to no option. Write overrides as --key value, and lists as [a,b].")
        key, has_value, text = option.removeprefix("--").partition("=")
        key = key.replace("-", "_")
        if not has_value and remaining and not remaining[0].startswith("--"):
            has_value, text = "=", remaining.pop(0)
        overrides[key] = read_override(key, text) if has_value else True
    return overrides


def train(
    context: typer.Context,
    recipe: Annotated[str | None, typer.Argument(help="A YAML recipe.", show_default="fine-tuning")] = None,
) -> None:
    """Fine-tune on --data PATH, train by a recipe, or resume a run.

    Any key of a recipe can follow, as listed below. A recipe nests them: --model.backbone is `backbone` under `model`.
    """
    arguments = context.args
    if recipe is not None and recipe.startswith("--"):  # the parser takes the first word that it doesn't know
        arguments, recipe = [recipe, *arguments], None
    if recipe is None and not arguments:
        raise ValueError("Give --data with your captioned photos, or a recipe.")
    from ..distributed import process_state

    with needs_extra("train"):
        from .. import training

    folder = training.train(training.load_recipe(recipe, parse_overrides(arguments)))
    process_state().print(folder)
    process_state().destroy_process_group()
