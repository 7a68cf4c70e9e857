"""`grit download`"""

from pathlib import Path
from typing import Annotated

import typer

from ..hub.releases import RELEASES
from .convert import AttributeNames, LabelMap
from .options import BUNDLED_NAMES


def download(
    name: Annotated[
        str, typer.Argument(help=f"The authors' {', '.join(RELEASES)}; or our {', '.join(BUNDLED_NAMES)}.")
    ],
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model folder to write.", show_default="./NAME")
    ] = None,
    label_map: LabelMap = None,
    attribute_names: AttributeNames = None,
) -> None:
    """Fetch a model and write its folder. Run it again to go on where it stopped."""
    from ..hub.download import download_model

    print(download_model(name, output, label_map, attribute_names))
