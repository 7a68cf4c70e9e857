import copy
import json
import pickle

import pytest
from transformers import AutoProcessor, AutoTokenizer

from transformers_grit import GritImageProcessor, GritProcessor, GritTokenizer
from transformers_grit.model.tokenization_grit import masked_token_ids

SPECIALS = ["<unk>", "<pad>", "<bos>", "<eos>"]
WORDS = [*SPECIALS, "a", " ", "cat", "'s", "\n", "cattle", "  ", '"', "n't", "is"]


def reloaded(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A man's T-shirt isn't red.", "a man 's t shirt is n't red"),
        ("It’s a 4-way stop; they're late!", "it 's a 4-way stop they 're late"),
        ('A sign: "no parking" (ever)...', 'a sign " no parking " ( ever )'),
        ("The dogs' t.v. costs $5, and/or 3.50", "the dogs t.v costs $ 5 and/or 3.50"),
        ("black/white -- at 5pm,\n not 5:54pm", "black / white at 5 pm not 5:54pm"),
        ("You cannot ``see'' 5 o'clock", "you can not see 5 o'clock"),
        ("Un CAFE\u0301, ¿qué?", "un café qué"),
        ("一只猫。A cat", "一 只 猫 a cat"),
        ("एक बिल्ली है।", "एक बिल्ली है"),
        (" ... ", ""),
    ],
)
def test_splitting(text, words):
    assert GritTokenizer().split_words(text) == words.split()


def test_a_caption_is_wrapped_padded_and_decoded():
    tokenizer = GritTokenizer(WORDS)
    batch = tokenizer(["A cat's  dog.", ""], padding=True)
    assert batch.data == {
        "input_ids": [[2, 4, 6, 7, 0, 3], [2, 3, 1, 1, 1, 1]],
        "attention_mask": [[1] * 6, [1, 1, 0, 0, 0, 0]],
    }
    assert tokenizer.batch_decode(batch.input_ids, skip_special_tokens=True) == ["a cat 's", ""]
    assert tokenizer("a cat is a cat", truncation=True, max_length=4).input_ids == [2, 4, 6, 3]
    assert masked_token_ids(tokenizer) == [0, 1, 5, 8, 10]


@pytest.mark.parametrize("caption", ["一只猫在草地上", "แมวสีดำนั่งอยู่", "एक बिल्ली घास पर है", "un café à zürich"])
def test_other_languages_come_back_as_written(caption, tmp_path):
    tokenizer = reloaded(GritTokenizer().extended([caption], min_count=1), tmp_path)
    assert tokenizer.decode(tokenizer(caption).input_ids, skip_special_tokens=True) == caption


def test_copies_keep_whitespace_entries_and_rules(tmp_path):
    tokenizer = GritTokenizer(WORDS)
    GritProcessor(GritImageProcessor(), tokenizer).save_pretrained(tmp_path / "processor")
    for other in (
        reloaded(tokenizer, tmp_path / "tokenizer"),
        AutoProcessor.from_pretrained(tmp_path / "processor").tokenizer,
        pickle.loads(pickle.dumps(tokenizer)),
        copy.deepcopy(tokenizer),
    ):
        assert type(other) is GritTokenizer
        assert other.convert_ids_to_tokens(range(len(other))) == WORDS
        assert other('A "cat"  isn\'t.').input_ids == [2, 4, 11, 6, 11, 13, 12, 3]


def test_added_words_match_only_as_a_whole(tmp_path):
    tokenizer = GritTokenizer(WORDS)
    assert tokenizer.add_tokens(["tle", "dog", "cat"]) >= 2
    for other in (tokenizer, reloaded(tokenizer, tmp_path), tokenizer.extended([])):
        assert len(other) == len(WORDS) + 2
        assert other.tokenize("A Dog, cattle, tle.") == ["a", "dog", "cattle", "tle"]
        assert other.decode(other("a dog is a cat").input_ids, skip_special_tokens=True) == "a dog is a cat"


def test_an_added_word_keeps_its_clitic():
    tokenizer = GritTokenizer(WORDS)
    tokenizer.add_tokens("dog")
    assert tokenizer.tokenize("a dog's cat") == ["a", "dog", "'s", "cat"]


def test_extending_keeps_ids_and_adds_common_words_first():
    extended = GritTokenizer(WORDS).extended(["A zebra.", "zebra, ant", "Zebra ant bee"], min_count=2)
    assert extended.convert_ids_to_tokens(range(len(extended))) == [*WORDS, "zebra", "ant"]


@pytest.mark.parametrize(("vocab", "message"), [([*WORDS, "cat"], "'cat' more than once"), (WORDS[1:], "lacks <unk>")])
def test_a_wrong_vocabulary_is_explained(vocab, message):
    with pytest.raises(ValueError, match=message):
        GritTokenizer(vocab)


def test_every_word_of_the_release_keeps_its_id(real_data, tmp_path):
    words = json.loads((real_data / "formats/grit-vocab.json").read_text())["itos"]
    tokenizer = reloaded(GritTokenizer(words), tmp_path)
    assert tokenizer.convert_ids_to_tokens(range(len(tokenizer))) == words
    masked = set(masked_token_ids(tokenizer))
    assert {words[index].strip() for index in masked} == {"<unk>", "<pad>", ""}
    encoded = tokenizer(words, add_special_tokens=False).input_ids
    assert [words[i] for i, ids in enumerate(encoded) if i not in masked and ids != [i]] == []


def test_a_model_with_names_joins_tokens_as_english_does(tmp_path):
    words = ["a", "close-up", "of", "owl", "'s", "head", "is", "n't", "<short>"]
    GritTokenizer().with_words(words, infers_articles=True).save_pretrained(tmp_path)
    tokenizer, text = GritTokenizer.from_pretrained(tmp_path), "a close-up of an owl's head isn't"
    ids = tokenizer(text).input_ids
    assert tokenizer.decode([tokenizer.convert_tokens_to_ids("<short>"), *ids[1:]], skip_special_tokens=True) == text
