"""The steps of a tokenizer that keeps text as it is written: its case, accents, punctuation and spacing.

Whole words keep their entries, and so what a model knows of them. What touches the text before it, such as a comma or
a character of Chinese, is an entry that starts with `JOINER`.
"""

import re
from collections.abc import Mapping

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

JOINER = "\u2060"  # Unicode's word joiner. WordPiece's usual "##" may well be in a caption.
# The time to split a run of text without spaces grows with its square. A longer one is unknown.
LONGEST_RUN = 500


def written_text_tokenizer(vocab: Mapping[str, int], unk: str, vowel_sound: str | None) -> Tokenizer:
    """With `vowel_sound`, "an" is read as "a", and written before whatever matches that pattern."""
    tokenizer = Tokenizer(
        models.WordPiece(
            dict(vocab), unk_token=unk, continuing_subword_prefix=JOINER, max_input_chars_per_word=LONGEST_RUN
        )
    )
    reading = [normalizers.NFC(), normalizers.Replace(Regex(r"[ \t\r\n]+"), " ")]  # a no-break space is a character
    writing = [decoders.WordPiece(prefix=JOINER, cleanup=False), decoders.Fuse(), decoders.Replace(JOINER, "")]
    for article in "aA" if vowel_sound else "":
        reading.append(normalizers.Replace(Regex(rf"(?<!\S){article}n(?!\S)"), article))
        writing.append(decoders.Replace(Regex(rf"(?<!\S){article}(?= (?i:{vowel_sound}))"), f"{article}n"))
    phrases = sorted((token for token in vocab if " " in token.strip()), key=lambda token: (-len(token), token))
    # A phrase is one word, with whatever punctuation follows it.
    word = rf"(?:{'|'.join(map(re.escape, phrases))})(?![\p{{L}}\p{{M}}\d])[^ ]*|[^ ]+" if phrases else "[^ ]+"
    tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(reading), decoders.Sequence(writing)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(word), "removed", invert=True)
    return tokenizer
