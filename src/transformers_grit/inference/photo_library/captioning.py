"""The job of `grit caption`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...model.drawing import LONG_SIDE, draw_words
from ...model.pipeline_grit import GritCaptioningPipeline
from ...model.pipeline_inputs import ResizedPicture
from .drawings import save_drawing
from .formats import Csv, Format, JsonLines
from .job import Job, Library, fingerprint
from .outputs import Destination
from .reading import Reader, Row

SHARED_KEYS = ("emotion",)


@dataclass
class CaptionOptions:
    """What shapes a picture's row. `None` leaves a choice to the model."""

    num_beams: int | None = None
    min_new_tokens: int | None = None
    max_new_tokens: int | None = None
    num_captions: int = 1
    prefix: str | None = None
    words: bool = False
    fast_jpeg: bool = False

    def pipeline(self, model: Any, processor: Any) -> GritCaptioningPipeline:
        search = {
            "num_beams": self.num_beams,
            "min_new_tokens": self.min_new_tokens,
            "max_new_tokens": self.max_new_tokens,
            "num_return_sequences": self.num_captions,
        }
        return GritCaptioningPipeline(
            model,
            processor=processor,
            device=model.device,
            text=self.prefix,
            output_scores=True,
            output_words=self.words,
            generate_kwargs={name: value for name, value in search.items() if value is not None},
        )

    def settings(self, model: Any) -> dict[str, Any]:
        """What a run must share with the one whose file it continues. These keys are stored beside that file."""
        return {
            "--model or --dtype": fingerprint(model),
            "--num-beams": self.num_beams,
            "--min-new-tokens": self.min_new_tokens,
            "--max-new-tokens": self.max_new_tokens,
            "--num-captions": self.num_captions,
            "--prefix": self.prefix,
            "--words or --draw": self.words,
            "--fast-jpeg": self.fast_jpeg,
        }


def caption_job(
    model: Any,
    processor: Any,
    library: Library,
    destination: Destination,
    options: CaptionOptions,
    batch_size: int,
    superseded: Collection[str] = (),
    **reading: Any,
) -> Job:
    """
    Args:
        superseded: The fingerprints of weights whose rows this model may add to.
        reading: Further fields of `Reader`.
    """
    records: Format = JsonLines(["caption", "score"])
    if destination.format == "csv":
        records = Csv(options.num_captions, ["emotion"] * bool(model.config.emotions) + ["words"] * options.words)
    reader = Reader(processor.image_processor, library.tables, reduce_jpegs=options.fast_jpeg, **reading)
    open_output = partial(destination.open, records, options.settings(model), superseded)
    job = Job(library, reader, partial(_rows, options.pipeline(model, processor)), batch_size, open_output)
    if library.drawings is not None:
        job.draw, reader.preview_side = partial(_draw, library.drawings), LONG_SIDE
    return job


def _rows(pipeline: Any, pictures: list[ResizedPicture]) -> list[Row]:
    """A picture's best `caption` and its `score`; and all its `captions`, if there are several."""
    rows = []
    for results in pipeline(pictures, batch_size=len(pictures)):
        captions = [{"caption": result.pop("generated_text"), **result} for result in results]
        each = [{key: value for key, value in caption.items() if key not in SHARED_KEYS} for caption in captions]
        rows.append(captions[0] | ({"captions": each} if len(captions) > 1 else {}))
    return rows


def _draw(folder: Path, outcome: Any) -> None:
    image, size = outcome.preview
    save_drawing(draw_words(image, outcome.row["words"], size), folder, outcome.name)
