"""`grit caption`"""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .extras import needs_extra
from .options import Device, Dtype


class OutputFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    TXT = "txt"


def caption(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[IMAGE, FOLDER or URL]...", help="What to caption.", show_default="a sample photo"),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model folder or Hub repository.", show_default="the bundled grit-mini")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="Write rows of {image, caption, score} here, or go on with those that it has.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start anew: replace --output, or the .txt files.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Pictures captioned at once.")] = 8,
    device: Device = None,
    dtype: Dtype = None,
    num_beams: Annotated[int | None, typer.Option(min=1, help="1 is greedy.", show_default="the model's")] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most words to write.", show_default="the model's")
    ] = None,
    prefix: Annotated[str | None, typer.Option(help="Words that every caption starts with.")] = None,
    min_new_tokens: Annotated[int | None, typer.Option(min=0, help="The fewest words to write.")] = None,
    num_captions: Annotated[int, typer.Option(min=1, help="Captions a picture, best first, with scores.")] = 1,
    output_format: Annotated[
        OutputFormat | None,
        typer.Option("--format", help="txt writes a file beside each photo.", show_default="by --output's suffix"),
    ] = None,
    words: Annotated[bool, typer.Option("--words", help="Add each word's probability and most attended box.")] = False,
    draw: Annotated[Path | None, typer.Option(help="Draw each picture's words and boxes into this folder.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(help="A data set: on the Hub, saved, Parquet, or an annotation file.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The data set's split.", show_default="all")] = None,
    image_column: Annotated[str | None, typer.Option(help="The data set's column of pictures.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Threads that read ahead.", show_default="up to 4")
    ] = None,
    fast_jpeg: Annotated[
        bool, typer.Option("--fast-jpeg", help="Decode large JPEGs at reduced size. It may change a caption.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds that a URL may take.")] = 60,
    max_download_mb: Annotated[float, typer.Option(min=0, help="The size that a URL's file may have.")] = 200,
) -> None:
    """Caption pictures. Run it again to go on where it stopped. Under `accelerate launch`, processes share them."""
    from ..hub.bundled import FORMER_FINGERPRINTS, SAMPLE_PHOTO
    from ..hub.loading import load_captioner, names_bundled
    from ..library.captions import caption_rows
    from ..library.reading import Reader
    from ..library.run import Job, Library, fingerprint
    from ..model.drawing import LONG_SIDE
    from ..model.pipeline_grit import GritCaptioningPipeline
    from .picture_runs import check_output, join_team, run_job

    check_output(output)
    if output_format is None and (output is not None or words):
        output_format = OutputFormat.CSV if output and output.suffix.lower() == ".csv" else OutputFormat.JSONL
    if output_format == OutputFormat.TXT and (output is not None or words or not (sources or data)):
        raise ValueError(
            "--format txt writes captions beside the photos that you name. It takes no --output or --words."
        )
    sources = sources or ([] if data else [str(SAMPLE_PHOTO)])
    with needs_extra("eval"):
        team = join_team()
        library = Library(sources, data or (), split, image_column, drawings=draw)
    captioner, processor = load_captioner(model, team.device(device), dtype)
    with_words = words or draw is not None
    search = {
        "num_beams": num_beams,
        "min_new_tokens": min_new_tokens,
        "max_new_tokens": max_new_tokens,
        "num_return_sequences": num_captions,
    }
    pipeline = GritCaptioningPipeline(
        captioner,
        processor=processor,
        device=captioner.device,
        text=prefix,
        output_scores=True,
        output_words=with_words,
        generate_kwargs={name: value for name, value in search.items() if value is not None},
    )
    settings = {
        "--model or --dtype": fingerprint(captioner),
        "--num-beams": num_beams,
        "--min-new-tokens": min_new_tokens,
        "--max-new-tokens": max_new_tokens,
        "--num-captions": num_captions,
        "--prefix": prefix,
        "--words or --draw": with_words,
        "--fast-jpeg": fast_jpeg,
    }
    more_columns = ["emotion"] * bool(captioner.config.emotions) + ["words"] * with_words
    with_names = len(library.sources) != 1 or bool(library.tables) or not _is_one_picture(library.sources[0])
    reader = Reader(
        processor.image_processor,
        library.tables,
        reduce_jpegs=fast_jpeg,
        preview_side=None if draw is None else LONG_SIDE,
        workers=workers,
        timeout=timeout,
        max_bytes=int(max_download_mb * 1e6),
    )
    superseded = FORMER_FINGERPRINTS if model is None or names_bundled(model) else ()
    open_output = partial(
        _output, output_format, output, overwrite, settings, superseded, num_captions, more_columns, with_names
    )
    job = Job(
        library,
        reader,
        partial(caption_rows, pipeline),
        batch_size,
        open_output,
        None if draw is None else partial(_draw, draw),
    )
    run_job(job, team, "Captioning")


def _is_one_picture(source: str) -> bool:
    from ..library.finding import is_address

    return is_address(source) or not Path(source).is_dir()


def _output(
    kind: OutputFormat | None,
    path: Path | None,
    overwrite: bool,
    settings: dict[str, Any],
    superseded: tuple[str, ...],
    num_captions: int,
    more_columns: list[str],
    with_names: bool,
) -> Any:
    from ..library.formats import Csv, JsonLines
    from ..library.outputs import TextFiles, row_output
    from .picture_runs import Printer

    if kind is None:
        return Printer(partial(_lines, with_names=with_names))
    if kind == OutputFormat.TXT:
        return TextFiles(overwrite)
    records: Any = Csv(num_captions, more_columns) if kind == OutputFormat.CSV else JsonLines(["caption", "score"])
    return row_output(path, records, settings, overwrite, superseded)


def _lines(row: dict[str, Any], with_names: bool) -> list[list[str]]:
    name, emotion = [row["image"]] * with_names, [row["emotion"]] if "emotion" in row else []
    if "captions" not in row:
        return [[*name, row["caption"], *emotion]]
    return [[*name, each["caption"], f"{each['score']:.3f}", *emotion] for each in row["captions"]]


def _draw(folder: Path, outcome: Any) -> None:
    from ..library.drawings import save_drawing
    from ..model.drawing import draw_words

    image, size = outcome.preview
    save_drawing(draw_words(image, outcome.row["words"], size), folder, outcome.name)
