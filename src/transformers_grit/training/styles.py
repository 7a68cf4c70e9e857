"""Teaches a captioner `length="short"` and `"long"`: such a caption starts with a token of its own, and not `<bos>`.

Captions of different lengths then stop competing, and those of ordinary length become the default.
"""

from typing import Any

import torch

from ..evaluation.batches import Batch
from ..model.tokenization_grit import STYLE_TOKENS, GritTokenizer
from .vocabulary import move_rows, use_token_ids

ORDINARY_WORDS = range(7, 12)


@torch.no_grad()
def fit_styles(model: Any, tokenizer: Any, learns: bool) -> Any:
    """Set `config.styles`, and return the tokenizer that has their tokens. Styles that are not trained go stale."""
    if not learns:
        model.config.styles = None
        return tokenizer
    if not isinstance(tokenizer, GritTokenizer):
        raise ValueError("learn_lengths needs a vocabulary of whole words, so it can't go with vocabulary.tokenizer.")
    styled = tokenizer.with_words(STYLE_TOKENS.values())
    if len(styled) > len(tokenizer):
        move_rows(model, tokenizer, styled)
        use_token_ids(model, styled)
        rows = model.get_input_embeddings().weight
        rows[len(tokenizer) :] = rows[styled.bos_token_id]
    model.config.styles = {length: styled.convert_tokens_to_ids(token) for length, token in STYLE_TOKENS.items()}
    return styled


def with_styles(batch: Batch, styles: dict[str, int]) -> Batch:
    """The batch, in which each short or long caption starts with its style's token."""
    words = torch.tensor([len(caption.split()) for captions in batch["references"] for caption in captions])
    input_ids = batch["input_ids"].clone()
    input_ids[words < ORDINARY_WORDS.start, 0] = styles["short"]
    input_ids[words >= ORDINARY_WORDS.stop, 0] = styles["long"]
    return batch | {"input_ids": input_ids}
