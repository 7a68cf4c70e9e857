"""A word-level tokenizer that splits English as the release does (spaCy on lower-cased text), without spaCy."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from .pushing import GritPushMixin
from .written_text import written_text_tokenizer

SPECIAL_TOKENS = {"unk_token": "<unk>", "pad_token": "<pad>", "bos_token": "<bos>", "eos_token": "<eos>"}
# In a model that has learned these lengths, such a caption starts with its token in place of `<bos>`.
STYLE_TOKENS = {"short": "<short>", "long": "<long>"}
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character counts as a word.
UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
)

_PUNCTUATION = r"""…,:;!?¿¡()\[\]{}<>_#*&'"`“”„«»。？！，、；：「」『』（）।؟،\p{So}"""  # noqa: RUF001
_LEADING = rf"\.\.+|[{_PUNCTUATION}§%=—–\p{{Sc}}]|\+(?!\d)"  # noqa: RUF001
_TRAILING = rf"[{_PUNCTUATION}—–]"  # noqa: RUF001
_CLITIC = r"'(?:s|m|d|ll|re|ve)"
_DOTTED = r"\A[a-z]|\Avs|\Aco|\Av\.s|\Ae\.g|\Ai\.e|\A[ap]\.m"
_PRONOUN = r"\Ai|\Ayou|\Ahe|\Ashe|\Ait|\Awe|\Athey|\Awho|\Awhat|\Awhen|\Awhere|\Awhy|\Ahow|\Athere|\Athat"
_AUXILIARY = r"\Ado|\Adoes|\Adid|\Aca|\Awo|\Aai|\Ais|\Aare|\Awas|\Awere|\Ahas|\Ahave|\Ahad|\A[cw]ould|\Ashould|\Amust"
_UNIT = r"k?m|[cmnd]m|ha|yd|in|ft|[kmg]?g|t|lb|oz|km/h|kmh|mph|[kmgt]b|[%+\p{Sc}]"

# Applied in turn to the pieces that the last rule left; each match becomes a piece of its own.
_SPLITS = (
    rf"\G(?!{_CLITIC}\b)(?:{_LEADING})",
    rf"(?:\.\.+|{_TRAILING}|(?<!{_DOTTED})(?<=[\w%+\-]|{_TRAILING})\.)(?=(?:\.|{_TRAILING})*\z)",
    rf"(?<=.)'s\z|(?<={_PRONOUN})(?:{_CLITIC})\z|(?<={_AUXILIARY})n'?t\z|(?<=\A[cw]ould|\Ashould)'ve\z",
    r"(?<=\Ahe|\Ashe|\Athat|\Athere|\Awhat|\Awho|\Awhere)s\z|(?<=\Ai)m\z|(?<=\Athey|\Ayou)(?:re|ve|ll)\z",
    rf"(?<=\Acan)not\z|(?<=\Agon)na\z|(?<=\Agot)ta\z|(?<=\d)(?:{_UNIT})\z|(?<=\A\d|\A1[0-2])[ap]m\z",
    r"\.\.+|…|\p{So}|(?<=\d)[+\-*^](?=[\d-])|(?<=\p{L})(?:,|-{1,3}|[–—~])(?=\p{L})"  # noqa: RUF001
    r"|(?<=[\p{L}\d])(?!(?<=\Aand)/or\z|(?<=\Aw)/o\z)[:<>=/](?=\p{L})",
    rf"[。？！，、；：「」『』（）]|[{UNSPACED_SCRIPTS}]\p{{M}}*",  # noqa: RUF001
)
_DROPPED = r"\A(?:[.,?!:;'`\-]|--|\.\.\.|''|``|[…¿¡。？！，、；：।؟،])\z"  # noqa: RUF001
# The start of an English word that takes "an".
VOWEL_SOUND = (
    r"(?:hour|hono|honest|heir|herb|suv|rv|mp3|x ray|8"
    r"|(?!uni[cfostv]|u[bkrst][aeiou]|ufo|usb|eu|ewe|one\b)[aeiou])"
)
_ENGLISH_WRITING = (
    (rf" (?=(?:{_CLITIC}|n't)\b)", ""),
    (rf"(?<!\S)a(?= (?i:{VOWEL_SOUND}))", "an"),
)


def _word_level(vocab: Mapping[str, int], unk: str, infers_articles: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(dict(vocab), unk_token=unk))
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Lowercase(),
            normalizers.Replace(Regex("[\u2018\u2019]"), "'"),
            *[normalizers.Replace(Regex(r"(?<!\S)an(?!\S)"), "a")] * infers_articles,
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.WhitespaceSplit(),
            *(pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS),
            pre_tokenizers.Split(Regex(_DROPPED), "removed"),
        ]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.WordPiece(prefix="\0", cleanup=False),  # joins with spaces; no word has this prefix
            decoders.Fuse(),
            decoders.Replace(Regex(f"(?<=[{UNSPACED_SCRIPTS}]) (?=[{UNSPACED_SCRIPTS}])"), ""),
            *(decoders.Replace(Regex(pattern), text) for pattern, text in _ENGLISH_WRITING if infers_articles),
        ]
    )
    return tokenizer


def masked_token_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The ids that must never reach a caption: the unknown word, padding and whitespace entries."""
    blank = {index for token, index in tokenizer.get_vocab().items() if not token.strip()}
    # Sub-word tokenizers may use one token for several roles, and have further markers of their own.
    special = set(tokenizer.all_special_ids) - {tokenizer.bos_token_id, tokenizer.eos_token_id}
    return sorted(blank | special)


class GritTokenizer(GritPushMixin, TokenizersBackend):
    """Lower-cases a caption, splits it into words, drops punctuation and wraps it in `<bos>` and `<eos>`.

    Args:
        vocab: The words in id order, or a mapping to their ids. It must hold the four special tokens. An entry may
            be a phrase, such as "fire hydrant", or with `infers_articles` a compound, such as "t-shirt".
        infers_articles: Whether "an" is read as "a", and written wherever the next word asks for it. A model then
            need not know a copied name in order to get its article right. `'s` and `n't` then join their word too.
        as_written: Whether text keeps its case, punctuation and spacing instead; see `written_text.py`.
    """

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init__(
        self,
        vocab: Mapping[str, int] | Sequence[str] | None = None,
        infers_articles: bool = False,
        as_written: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs = SPECIAL_TOKENS | {"clean_up_tokenization_spaces": False} | kwargs
        specials = [str(kwargs[role]) for role in SPECIAL_TOKENS]
        vocab = specials if vocab is None else vocab
        if isinstance(vocab, str):
            raise TypeError("vocab must be a list of words or a mapping to ids; load a folder with from_pretrained.")
        if not isinstance(vocab, Mapping):
            if repeated := [word for word, count in Counter(vocab).items() if count > 1]:
                raise ValueError(f"The vocabulary lists {repeated[0]!r} more than once.")
            vocab = {word: index for index, word in enumerate(vocab)}
        if missing := [token for token in specials if token not in vocab]:
            raise ValueError(f"The vocabulary lacks {', '.join(missing)}.")
        unk, _, bos, eos = specials
        if as_written:
            self._tokenizer = written_text_tokenizer(vocab, unk, VOWEL_SOUND if infers_articles else None)
        else:
            self._tokenizer = _word_level(vocab, unk, infers_articles)
        self._tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A {eos}", special_tokens=[(bos, vocab[bos]), (eos, vocab[eos])]
        )
        self.infers_articles, self.as_written = infers_articles, as_written
        switches = {"infers_articles": infers_articles, "as_written": as_written}
        if styles := [token for token in STYLE_TOKENS.values() if token in vocab]:
            kwargs["extra_special_tokens"] = list(dict.fromkeys([*kwargs.get("extra_special_tokens", ()), *styles]))
        super().__init__(**kwargs | {name: True for name, is_on in switches.items() if is_on})
        if not as_written:
            # An added token is written as it is read, in lower case. A phrase with capitals is only written.
            phrase = re.compile(r"\S +\S|[a-z]-[a-z]" if infers_articles else r"\S +\S")
            self.add_tokens([token for token in vocab if phrase.search(token) and token == token.lower()])

    def split_words(self, text: str) -> list[str]:
        """The words of `text`, known to the vocabulary or not."""
        backend = self.backend_tokenizer
        return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))]

    def extended(self, captions: Iterable[str], min_count: int = 5) -> "GritTokenizer":
        """A tokenizer with this one's ids, followed by the new words seen `min_count` times, commonest first.

        `GritTokenizer().extended(captions)` builds a vocabulary from nothing.
        """
        chunks: Counter[str] = Counter()
        articles: Counter[str] = Counter()
        for caption in captions:
            chunks.update(caption.split())
            articles.update(re.findall(rf"(?<!\S)(an?) {VOWEL_SOUND}", caption.lower()) * self.infers_articles)
        # In another language, "a" stands before a vowel as it is, or "an" is a word of its own.
        is_english = articles["a"] <= articles["an"] and chunks["an"] <= 2 * articles["an"]
        base = self.with_words([], self.infers_articles and is_english)
        vocab = self.get_vocab()
        counts: Counter[str] = Counter()
        for chunk, count in chunks.items():
            for word in base.split_words(chunk):
                counts[word] += count
        new_words = [word for word, count in counts.items() if count >= min_count and word not in vocab]
        new_words.sort(key=lambda word: (-counts[word], word))
        return base.with_words(new_words)

    def with_words(
        self, words: Iterable[str], infers_articles: bool | None = None, as_written: bool = False
    ) -> "GritTokenizer":
        """A tokenizer with this one's ids, followed by those of the words and phrases that it lacks."""
        vocab = self.get_vocab()
        entries = list(dict.fromkeys([*sorted(vocab, key=vocab.__getitem__), *words]))
        specials = {role: getattr(self, role) for role in SPECIAL_TOKENS}
        infers_articles = self.infers_articles if infers_articles is None else infers_articles
        return type(self)(entries, infers_articles, as_written or self.as_written, **specials)

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """As in transformers, but a new word matches only as a whole: "cat" does not split "cattle"."""
        tokens = new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens]
        if not special_tokens:
            tokens = [AddedToken(token, single_word=True) if isinstance(token, str) else token for token in tokens]
        return super().add_tokens(tokens, special_tokens)
