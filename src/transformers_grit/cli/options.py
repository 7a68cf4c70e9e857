"""The options of every command that runs a model."""

from typing import Annotated

import typer

Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1, mps ...", show_default="an accelerator, if there is one")
]
Dtype = Annotated[str | None, typer.Option(help="float32, float16, bfloat16 or int8.", show_default="as saved")]
