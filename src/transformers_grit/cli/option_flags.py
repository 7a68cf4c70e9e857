"""Gives a command the flags that `CaptionOptions` declares."""

from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from inspect import Parameter, signature
from typing import Annotated, Any, get_origin

import typer

from ..model.caption_options import CaptionOptions

SHAPING_PANEL = "Shaping the text"


def _parameter(option: Field[Any]) -> Parameter:
    repeats = get_origin(option.type) is Sequence
    panel = None if option.name.startswith("output_") else SHAPING_PANEL
    flag = typer.Option(option.metadata["flag"], help=option.metadata["help"], rich_help_panel=panel)
    kind: Any = list[str] | None if repeats else option.type
    default = None if repeats else option.default
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, flag])


def with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """They take the place of its `**kwargs`, in which it gets their values under the fields' names."""
    *own, _ = signature(command).parameters.values()
    parameters = [*own, *(_parameter(option) for option in fields(CaptionOptions) if option.metadata["flag"])]
    command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
