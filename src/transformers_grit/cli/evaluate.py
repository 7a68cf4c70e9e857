"""`grit evaluate`"""

import itertools
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from .extras import needs_extra
from .options import Device, Dtype
from .score import plain_warnings, prepare_scoring, print_scores

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT = "evaluation"


def evaluate(
    data: Annotated[str, typer.Option(help="An annotation file, a folder or a Hub data set.")],
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model folder or Hub repository. Several make an ensemble.", show_default="grit-mini"),
    ] = None,
    split: Annotated[str, typer.Option(help="validation, test or another split of the data.")] = "validation",
    output: Annotated[
        Path | None,
        typer.Option(help="A new or empty folder for the files.", show_default="evaluation, evaluation-2 ..."),
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option(help="As for `grit score`.", show_default="bleu, rouge_l, cider, meteor")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    release_protocol: Annotated[
        bool, typer.Option("--release-protocol", help="Pad batches and collapse repeated words, as the release does.")
    ] = False,
    nocaps: Annotated[
        bool | None, typer.Option(help="Resize as the release does for nocaps.", show_default="if the data is nocaps")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images that a process runs at once.")] = 16,
    num_beams: Annotated[int | None, typer.Option(min=1, show_default="the model's")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, show_default="the model's")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first so many images.")] = None,
    validation_size: Annotated[
        float | None, typer.Option(min=0, help="The recipe's, to score the images that training held out.")
    ] = None,
    skip_broken: Annotated[bool, typer.Option("--skip-broken", help="Leave out photos that can't be read.")] = False,
    images: Annotated[str | None, typer.Option(help="The folder of the photos, if it is not found.")] = None,
    layout: Annotated[str | None, typer.Option(help="The data's layout, if it is not detected.")] = None,
    image_column: Annotated[str | None, typer.Option(help="The column of photos.")] = None,
    caption_column: Annotated[str | None, typer.Option(help="The column of captions.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The text encoding of the annotation file.")] = None,
    config_name: Annotated[str | None, typer.Option(help="The subset of a Hub data set.")] = None,
    cider_frequencies: Annotated[Path | None, typer.Option(exists=True, help="As for `grit score`.")] = None,
    clip_model: Annotated[str | None, typer.Option(help="As for `grit score`.")] = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Run a model on a data set and score it. Under `accelerate launch`, the processes share the images."""
    with needs_extra("eval"):
        from ..data import load_split
        from ..hub.folders import require_unused
        from ..hub.loading import holds_detector, load_captioner, load_detector, locate_model
        from ..metrics import Scores
        from ..training.detection_evaluation import evaluate_detector
        from ..training.evaluation import caption_dataset, checked_for_evaluation, write_evaluation
        from ..training.processes import process_state

    state = process_state()
    if state.use_distributed and device is not None:
        raise ValueError("--device can't be used with several processes: the launcher gives each its device.")
    if not state.is_main_process:
        logging.getLogger("transformers_grit").setLevel(logging.ERROR)
    folder = output or _unused_folder()
    require_unused(folder)
    names = model or ["grit-mini"]
    source = _given(
        images=images,
        layout=layout,
        image_column=image_column,
        caption_column=caption_column,
        encoding=encoding,
        config_name=config_name,
        validation_size=int(validation_size) if validation_size and validation_size.is_integer() else validation_size,
    )

    if holds_detector(locate_model(names[0])):
        of_captions = _given(metrics=metrics, num_beams=num_beams, max_new_tokens=max_new_tokens, nocaps=nocaps)
        if len(names) > 1 or of_captions:
            raise ValueError("A detector is evaluated alone, and takes no options about captions.")
        detector = load_detector(names[0], device or str(state.device), dtype)
        detector[0].config.padded_batches |= release_protocol
        source |= {"path": data, "decode_photos": skip_broken}
        if (values := evaluate_detector(*detector, source, split, limit, batch_size, folder)) is not None:
            print_scores({Path(names[0]).name: Scores(values, {})}, as_json=as_json)
        return

    with plain_warnings():
        chosen, scoring = prepare_scoring(metrics, cider_frequencies, clip_model)
        if "clip_score" in chosen:
            from ..metrics.clip_score import clip_processor

            clip_processor(scoring["clip_model"])
        captioners = [load_captioner(name, device or str(state.device), dtype) for name in names]
        dataset = load_split(data, split, **source)
        dataset = checked_for_evaluation(dataset.take(min(limit, len(dataset))) if limit else dataset, skip_broken)
        if nocaps is None:
            nocaps = "domain" in dataset.column_names or "nocaps" in Path(data).name.lower()
        if state.is_main_process:
            folder.mkdir(parents=True, exist_ok=True)  # now, so that a folder that can't be made costs no captions
        search = _given(num_beams=num_beams, max_new_tokens=max_new_tokens)
        rows = caption_dataset(captioners, dataset, batch_size, release_protocol, nocaps, **search)
        state.destroy_process_group()  # scoring can outlast the other processes' patience
        if not state.is_main_process:
            return
        title = " + ".join(Path(name).name for name in names)
        scores = write_evaluation(folder, title, rows, dataset, chosen, **scoring)
    logger.info("Wrote the results for %d images to %s.", len(rows), folder)
    if scores is not None:
        print_scores({title: scores}, as_json=as_json)
    elif as_json:
        typer.echo("{}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _unused_folder() -> Path:
    from ..hub.folders import is_unused

    names = itertools.chain([DEFAULT_OUTPUT], (f"{DEFAULT_OUTPUT}-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if is_unused(path))
