"""What grit-wide starts from: grit-small, with the names and the words of its wider data."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from wide_data import british

from transformers_grit import GritProcessor, GritTokenizer
from transformers_grit.hub.names import TextTower, photo_of
from transformers_grit.model.names.word_hints import GritWordHints
from transformers_grit.training.names import count_tokens
from transformers_grit.training.vocabulary import move_rows, use_token_ids

MIN_COUNT = 3
RIDGE = 0.3
CERTAIN_NAME = 0.9
COMMON_COMPOUNDS = ("close-up", "t-shirt", "yo-yo", "double-decker")
# As tags, these would mislead or say nothing.
POOR_NAMES = (
    "admiral,anjou,chin,crocodile head,fixative,game,hip,marsala,navel,parking,people,photograph,pick,quad,racer,skin,"
    "stomach,torso,ultimate,upright,young fish"
)


def attested_class_names(path: Path) -> list[str]:
    """The sources' labels that a caption of their own picture uses. The rest are wrong, or too obscure to say."""
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    labelled = ((british(re.sub("[-_]", " ", row["class_name"])), british(" ".join(row["captions"]))) for row in rows)
    used = {name for name, text in labelled if re.fullmatch("[a-z ]+", name) and f" {name} " in f" {text} "}
    return sorted(used - set(POOR_NAMES.split(",")))


def respelled(tokenizer: GritTokenizer) -> GritTokenizer:
    """The same ids, with British words. A word whose other spelling has an entry already stays as it is."""
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    for index, token in enumerate(tokens):
        if (spelling := british(token)) and spelling not in tokens:
            tokens[index] = spelling
    return GritTokenizer(tokens, infers_articles=True)


def known_meanings(model: Any) -> dict[int, Tensor]:
    """The text tower's embedding of each token that is a name or has a hint."""
    names = dict(zip(model.name_network.token_ids.tolist(), model.name_network.embeddings, strict=True))
    hints = dict(zip(model.word_hints.token_ids.tolist(), model.word_hints.embeddings, strict=True))
    mean = torch.stack([names[token] - hints[token] for token in names.keys() & hints.keys()]).mean(0)
    return {token: hint + mean for token, hint in hints.items()} | names


@torch.no_grad()
def widen(model: Any, processor: GritProcessor, captions: list[str], class_names: list[str]) -> GritProcessor:
    """Change `model` in place, and return its processor. A new word starts where its meaning suggests."""
    old, network, tower = respelled(processor.tokenizer), model.name_network, TextTower(model.config.names_model)
    meanings = {old.convert_ids_to_tokens(token): meaning for token, meaning in known_meanings(model).items()}
    trained = set(old.convert_ids_to_tokens(model.word_hints.token_ids.tolist()))
    old_names = old.convert_ids_to_tokens(network.token_ids.tolist())
    is_kept = torch.tensor([name == british(name) for name in old_names])
    for buffer in ("embeddings", "token_ids", "is_familiar"):
        setattr(network, buffer, getattr(network, buffer)[is_kept])
    names = [name for name in old_names if name == british(name)]
    new_names = sorted(name for name in {*class_names} - {*names} if name.removesuffix("s") not in names)

    named = GritTokenizer().with_words([*names, *new_names, *COMMON_COMPOUNDS], infers_articles=True)
    everything = named.extended(captions, min_count=1)
    uses = Counter({everything.convert_ids_to_tokens(t): n for t, n in count_tokens(everything, captions).items()})
    tokenizer = named.with_words(word for word, n in uses.most_common() if n >= MIN_COUNT or word in trained)
    move_rows(model, old, tokenizer)
    use_token_ids(model, tokenizer)

    words = [word for word in tokenizer.convert_ids_to_tokens(range(len(tokenizer))) if not word.startswith("<")]
    texts = {word: f"a photo of {word}" for word in words if word not in meanings}
    texts |= {name: photo_of(name) for name in new_names}
    meanings |= zip(texts, tower(list(texts.values())), strict=True)
    new_ids = torch.tensor(tokenizer.convert_tokens_to_ids(new_names))
    network.extend(torch.stack([meanings[name] for name in new_names]), new_ids)

    ids, centred = torch.tensor(tokenizer.convert_tokens_to_ids(words)), torch.stack([meanings[w] for w in words])
    is_trained, is_used = (torch.tensor([word in group for word in words]) for group in (trained, uses))
    centred -= centred[is_trained].mean(0)
    _extend_hints(model, ids[is_used], centred[is_used])
    inputs = F.pad(F.normalize(centred, dim=-1), (0, 1), value=1)
    known = inputs[is_trained]
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        fit = torch.linalg.solve(known.T @ known + RIDGE * torch.eye(known.shape[1]), known.T @ table[ids[is_trained]])
        table[ids[~is_trained]] = inputs[~is_trained] @ fit
    model.config.lead_certainty = CERTAIN_NAME
    return GritProcessor(processor.image_processor, tokenizer)


def _extend_hints(model: Any, token_ids: Tensor, embeddings: Tensor) -> None:
    model.config.num_hints = len(token_ids)
    state = model.word_hints.state_dict() | {"token_ids": token_ids, "embeddings": embeddings}
    model.word_hints = GritWordHints(model.config, embeddings.shape[1])
    model.word_hints.load_state_dict(state)
