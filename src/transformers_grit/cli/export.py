"""`grit export`"""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from .extras import needs_extra
from .options import Model


def export(
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write; it must be new or empty.")],
    model: Model = None,
    dtype: Annotated[Literal["float32", "int8"], typer.Option(help="int8 is for the backbone.")] = "float32",
    num_beams: Annotated[int | None, typer.Option(min=1, help="1 is greedy.", show_default="the model's")] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most words to write.", show_default="the model's")
    ] = None,
) -> None:
    """Write ONNX files, and a caption.py that runs them without PyTorch."""
    from ..hub.loading import load_captioner

    with needs_extra("export"):
        from ..export import folder

    search = {"num_beams": num_beams, "max_new_tokens": max_new_tokens}
    caption = folder.export(*load_captioner(model, "cpu", "float32"), output, dtype == "int8", **search)
    print(f"Checked on the sample photo: {caption}", file=sys.stderr)
    print(output)
