"""Caption scores for transformers' `Seq2SeqTrainer`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ..evaluation.captions import spaced
from ..metrics import choose_metrics, score_captions


class CaptionMetrics:
    """A `compute_metrics` for `predict_with_generate=True`.

    Args:
        references: The captions of each image of the evaluation data, in order. The labels that a trainer collects
            won't do: they are cut short, lack unknown words and don't say which image they belong to.
    """

    def __init__(
        self, processor: Any, references: Iterable[Sequence[str]], metrics: Iterable[str] = ("bleu", "cider")
    ) -> None:
        self.tokenizer, self.metrics = processor.tokenizer, choose_metrics(metrics)
        self.references = [[spaced(text) for text in ([row] if isinstance(row, str) else row)] for row in references]

    def __call__(self, prediction: Any) -> dict[str, float]:
        if getattr(prediction.predictions, "ndim", None) != 2:
            raise ValueError("CaptionMetrics scores written captions: use Seq2SeqTrainer with predict_with_generate.")
        sequences = [row[row >= 0] for row in prediction.predictions]  # the trainer pads with -100
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            del sequences[len(self.references) :]  # Seq2SeqTrainer keeps the repeats that fill the last batches
        captions = self.tokenizer.batch_decode(sequences, skip_special_tokens=True)
        return score_captions(list(map(spaced, captions)), self.references, self.metrics).overall
