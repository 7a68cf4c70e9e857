"""`grit convert`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

LabelMap = Annotated[Path | None, typer.Option(help="A detector's class names: JSON of names to ids.")]
AttributeNames = Annotated[Path | None, typer.Option(help="Its attributes' names, in the same form.")]


def convert(
    checkpoint: Annotated[Path, typer.Argument(help="A captioner or detector .pth of the authors' release.")],
    output: Annotated[Path, typer.Option(help="The model folder to write; it must be new or empty.")],
    vocab: Annotated[
        Path | None, typer.Option(help="The release's data/vocab.json. Default: vocab.json beside the checkpoint.")
    ] = None,
    label_map: LabelMap = None,
    attribute_names: AttributeNames = None,
) -> None:
    """Turn the authors' checkpoint into a model folder."""
    from ..hub.convert import convert_checkpoint

    config = convert_checkpoint(checkpoint, vocab, output, label_map, attribute_names)
    if config.is_detector:
        unnamed = "" if label_map else " Without --label-map, the classes have numbers for names."
        summary = f"a detector of {config.num_labels} classes and {len(config.attributes or ())} attributes.{unnamed}"
    else:
        summary = (
            f"a captioner of the {'2022 release, with memory slots' if config.grid_memory_slots else '2023 release'}."
        )
    print(f"Converted {summary}", file=sys.stderr)
    print(output)
