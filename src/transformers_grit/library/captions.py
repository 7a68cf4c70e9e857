"""The captioning pipeline's results as rows."""

from typing import Any

from ..model.pipeline_inputs import ResizedPicture
from .reading import Row

SHARED_KEYS = ("emotion",)


def caption_rows(pipeline: Any, pictures: list[ResizedPicture]) -> list[Row]:
    """A picture's best `caption` and its `score`; and all its `captions`, if there are several."""
    rows = []
    for results in pipeline(pictures, batch_size=len(pictures)):
        captions = [{"caption": result.pop("generated_text"), **result} for result in results]
        each = [{key: value for key, value in caption.items() if key not in SHARED_KEYS} for caption in captions]
        rows.append(captions[0] | ({"captions": each} if len(captions) > 1 else {}))
    return rows
