"""The options of every command that runs a model."""

from typing import Annotated

import typer

# For the help, which can't wait for `hub.bundled` and PyTorch. The default comes first.
BUNDLED_NAMES = ("grit-mini",)

Model = Annotated[
    str | None, typer.Option(help="A model folder or Hub repository.", show_default=f"the bundled {BUNDLED_NAMES[0]}")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1, mps ...", show_default="an accelerator, if there is one")
]
Dtype = Annotated[str | None, typer.Option(help="float32, float16, bfloat16 or int8.", show_default="as saved")]
