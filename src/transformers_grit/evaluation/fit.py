"""How well each of a data set's captions fits its photo."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data import CaptionCollator
from ..model.search.likelihood import log_probabilities
from .batches import Row, map_batches

OTHER_PHOTOS = 8


@torch.no_grad()
def caption_fits(model: Any, processor: Any, dataset: Dataset, batch_size: int) -> list[Row]:
    """A row for each caption, the worst first.

    A caption's probability is low also if it is long or unusual. Its `fit` takes that out: it is the log-probability
    on its own photo, less the mean on a few other photos of the data set.
    """
    if len(dataset) < 2:
        raise ValueError("A caption's fit is measured against other photos, so it takes at least two.")
    collator, tokenizer = CaptionCollator(processor), processor.tokenizer
    longest = model.config.max_position_embeddings  # a longer caption is judged by its start
    others = np.unique(np.linspace(0, len(dataset) - 1, OTHER_PHOTOS, dtype=int)).tolist()
    other_features = model.get_visual_features(**collator.images([dataset[index] for index in others]))

    def measure(rows: list[Row]) -> list[Row]:
        pairs = [(place, row, caption) for place, row in enumerate(rows) for caption in row["captions"]]
        captions, features = [caption for *_, caption in pairs], model.get_visual_features(**collator.images(rows))
        own = log_probabilities(model, tokenizer, features, captions, [place for place, *_ in pairs], longest)
        elsewhere = [
            log_probabilities(model, tokenizer, other_features, captions, [place] * len(captions), longest)
            for place in range(len(others))
        ]
        return [
            {
                "image_id": row["image_id"],
                "image": row["image"]["path"] or None,
                "caption": caption,
                "log_probability": value,
                "fit": value - float(np.mean(baseline, where=np.not_equal(others, row["index"]))),
            }
            for (_, row, caption), value, baseline in zip(pairs, own, np.transpose(elsewhere), strict=True)
        ]

    return sorted(map_batches(measure, dataset, batch_size, "Reading captions"), key=lambda row: row["fit"])
