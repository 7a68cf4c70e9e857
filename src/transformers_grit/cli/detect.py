"""`grit detect`"""

import math
import zlib
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .extras import needs_extra
from .options import Device, Dtype

Row = dict[str, Any]


def detect(
    sources: Annotated[list[str], typer.Argument(metavar="IMAGE, FOLDER or URL...", help="Where to look.")],
    model: Annotated[str, typer.Option(help="A detector's folder or Hub repository.")] = "grit-detector",
    draw: Annotated[Path | None, typer.Option(help="Write each picture with its boxes into this folder.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="Write JSON Lines of {image, objects} here, or go on with them.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing --output.")] = False,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The lowest score to report.")] = 0.3,
    batch_size: Annotated[int, typer.Option(min=1, help="Pictures run at once.")] = 4,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Find objects, with their boxes and attributes."""
    from ..hub.loading import load_detector
    from ..library.drawings import save_drawing
    from ..library.formats import JsonLines
    from ..library.outputs import row_output
    from ..library.reading import Reader
    from ..library.run import Job, Library, fingerprint
    from ..model.pipeline_detection import GritDetectionPipeline
    from .picture_runs import Printer, check_output, join_team, run_job

    check_output(output)
    with needs_extra("eval"):
        team, library = join_team(), Library(sources, drawings=draw)
    detector, image_processor = load_detector(model, team.device(device), dtype)
    pipeline = GritDetectionPipeline(
        detector, image_processor=image_processor, device=detector.device, batch_size=batch_size, threshold=threshold
    )
    settings = {"--model or --dtype": fingerprint(detector), "--threshold": threshold}

    def rows(pictures: list[Any]) -> list[Row]:
        return [{"objects": objects} for objects in pipeline(pictures)]

    def draw_into(folder: Path, outcome: Any) -> None:
        save_drawing(draw_boxes(outcome.preview.image, outcome.row["objects"]), folder, outcome.name)

    def open_output() -> Any:
        return Printer(_lines) if output is None else row_output(output, JsonLines(["objects"]), settings, overwrite)

    job = Job(library, Reader(image_processor, library.tables), rows, batch_size, open_output)
    if draw is not None:  # on pictures at their full size, so few are read ahead
        job.draw, job.reader.preview_side, job.batches_in_a_window = partial(draw_into, draw), math.inf, 1
    run_job(job, team, "Detecting")


def _lines(row: Row) -> list[list[str]]:
    return [
        [row["image"], found["label"], f"{found['score']:.2f}", " ".join(map(str, found["box"].values()))]
        + ([", ".join(found["attributes"])] if found.get("attributes") else [])
        for found in row["objects"]
    ]


def draw_boxes(picture: Any, objects: list[Row]) -> Any:
    import torch
    from torchvision.transforms.v2 import functional
    from torchvision.utils import draw_bounding_boxes

    from ..model.drawing import COLOURS

    if not objects:
        return picture
    objects = objects[::-1]  # the best is drawn last, on top
    colours: Any = [COLOURS[zlib.crc32(found["label"].encode()) % len(COLOURS)] for found in objects]
    drawn = draw_bounding_boxes(
        functional.pil_to_tensor(picture),
        torch.tensor([list(found["box"].values()) for found in objects]),
        [" ".join([*found.get("attributes", ()), found["label"], f"{found['score']:.2f}"]) for found in objects],
        colors=colours,
        width=max(min(picture.size) // 200, 1),
        label_colors="white",
        label_background_colors=colours,
        fill_labels=True,
    )
    return functional.to_pil_image(drawn)
