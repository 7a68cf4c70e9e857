"""From a decoded caption to the text that the user gets."""

import re
from typing import Any

from ..caption_options import CaptionOptions
from ..search.neutral import GENDERED, NEUTRAL
from ..search.nouns import ADJECTIVES, FUNCTION_WORDS
from ..search.plurals import plurals
from .caption_text import FULL_STOPS, CaptionText
from .proper_names import PROPER_NAME, PROPER_NAMES

SPACE_BEFORE_CLITIC = r"(?<=\w) (?=(?:'(?:s|m|d|ll|re|ve)|n't)\b)"
SPACE_AT_PUNCTUATION = r" (?=[,.;:!?)%]|' s\b)|(?<=\() |(?<=') (?=s\b)|(?<=s) (?='(?!\S))"
HYPHEN = r"(?<=\w) - (?=\w)|(?<=\bt) (?=shirts?\b)|(?<=\bv) (?=neck\b)|(?<=\bx) (?=rays?\b)"
CLOSING_MARKS = {'"': '"', "(": ")", "\N{LEFT DOUBLE QUOTATION MARK}": "\N{RIGHT DOUBLE QUOTATION MARK}"}


def start_text(tokenizer: Any, token_ids: Any, prefix: str, options: CaptionOptions) -> CaptionText:
    """The decoded caption, in which the prefix counts as typed."""
    caption, end = CaptionText(tokenizer.decode(token_ids, skip_special_tokens=True).strip()), 0
    for typed in prefix.split():
        written = tokenizer.decode(tokenizer.encode(typed, add_special_tokens=False)).strip()
        pattern = re.compile(rf"[\s-]*?({re.escape(typed)}|{re.escape(written)})", re.IGNORECASE)
        if found := pattern.match(caption.text, end):
            start, end = found.span(1)
            if options.sentence or options.keep_prefix:
                new = typed if found[1] else f" {typed}" if start else f"{typed} "  # the tokenizer dropped all of it
                caption.replace(start, end, new)
                end = start + len(new)
            caption.typed[start:end] = [not char.isspace() for char in caption.text[start:end]]
    return caption


def finish_text(caption: CaptionText, options: CaptionOptions) -> str:
    """The trigger and the full stop belong to no word, so they are only in the result."""
    if options.gender_neutral:
        _make_neutral(caption)
    caption.sub(SPACE_BEFORE_CLITIC, "")
    if options.sentence:
        _balance_marks(caption)
        _write_as_sentence(caption)
    text, trigger = caption.text, options.trigger or ""
    if options.sentence and (text := text.rstrip(",;: ")):
        text += "" if text.rstrip("".join(CLOSING_MARKS.values())).endswith(tuple(FULL_STOPS)) else "."
    return f"{trigger} {text}" if text and trigger[-1:].strip() else trigger + text


def neutral_word(found: re.Match[str]) -> str:
    word, following = found[0].lower(), re.match(r" ?(\w*)", found.string[found.end() :])
    is_object = word == "her" and following and following[1] in {*FUNCTION_WORDS, ""}
    neutral = "them" if is_object else NEUTRAL[word]
    return neutral.capitalize() if found[0].istitle() else neutral


def _make_neutral(caption: CaptionText) -> None:
    caption.sub(r"(?<=\bbaby) (boy|girl)\b", "")
    caption.sub(GENDERED, neutral_word)
    for one in ("person", "child", "parent"):
        many = plurals(one)[0]
        caption.sub(rf"(?<=\b{many}) and {many}\b", "")
        # "A person and a person" become "two people", and a later "a person" becomes "another person".
        adjective = rf"(?:(?:{'|'.join(ADJECTIVES)}) (?!{one} and a))?"
        pair = re.search(rf"(?i)\b(an?|the) {adjective}({one} and (?:a )?{one})\b", caption.text)
        if pair and not caption.is_typed(*pair.span()):
            caption.replace(*pair.span(2), many)
            caption.replace(*pair.span(1), "Two" if pair[1].istitle() else "two")
        if first := re.search(rf"\b({one}|{many})\b", caption.text):
            caption.sub(rf"(?<=.{{{first.end()}}})\ba(?= {one}\b)", "another")


def _balance_marks(caption: CaptionText) -> None:
    """Close the quotes and brackets that are open, and drop those that enclose nothing."""
    marks = re.escape("".join([*CLOSING_MARKS, *CLOSING_MARKS.values()]))
    opened: list[int] = []
    stray = []
    for mark in re.finditer(f"[{marks}]", caption.text):
        if opened and mark[0] == CLOSING_MARKS[caption.text[opened[-1]]]:
            opened.pop()
        elif mark[0] in CLOSING_MARKS and re.search(r"\w", caption.text[mark.end() :]):
            opened += [] if caption.text[: mark.start()][-1:].isdigit() else [mark.start()]  # inches
        elif not caption.typed[mark.start()]:
            stray.append(mark.start())
    caption.append("".join(CLOSING_MARKS[caption.text[at]] for at in reversed(opened)))
    for at in reversed(stray):
        caption.replace(at - (caption.text[at - 1 : at] == " "), at + 1, "")
    for quote in reversed(list(re.finditer(r'"( *)[^"]*?( *)"', caption.text))):
        caption.replace(*quote.span(2), "")
        caption.replace(*quote.span(1), "")


def _write_as_sentence(caption: CaptionText) -> None:
    caption.sub(SPACE_AT_PUNCTUATION, "")
    caption.sub(HYPHEN, "-")
    caption.sub(PROPER_NAME, lambda found: PROPER_NAMES[found[0]])
    if (first := re.match(r"\W*(\w)\S*", caption.text)) and first[0].islower():  # "iPhone" stays
        caption.replace(*first.span(1), first[1].upper())
