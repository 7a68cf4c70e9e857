import json
from collections.abc import Iterator

import pytest

from transformers_grit.data.common import json_stream
from transformers_grit.data.common.json_stream import json_members, json_values
from transformers_grit.data.common.text import TextFile

TRICKY = [{"a": {"b": i}, "text": '},]"é' * i, "n": [1.5e10, None]} for i in range(30)]


@pytest.fixture(params=[1, 7, 100, 10_000], autouse=True)
def chunk(request, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", request.param)


def members(path):
    return {key: list(value) if isinstance(value, Iterator) else value for key, value in json_members(TextFile(path))}


@pytest.mark.parametrize("indent", [None, 2])
def test_members_equal_the_json_modules_wherever_the_text_is_cut(write, indent):
    content = {"n": 12345.678, "a": TRICKY, "info": {"x": [1]}, "b": [], "c": [1, 22.5, {}, {}], "d": [{}, {"e": 1}]}
    text = json.dumps(content, indent=indent)
    assert members(write("a.json", text)) == content
    for broken in (text[:-1], text[: len(text) // 2], text.replace("null", "nil"), "{1: 2}"):
        with pytest.raises(ValueError, match="not JSON"):
            members(write("a.json", broken))


def test_values_know_their_lines(write):
    path = write("a.jsonl", "\n\n".join(map(json.dumps, TRICKY)))
    assert list(json_values(TextFile(path))) == [(f"{path}, line {2 * i + 1}", row) for i, row in enumerate(TRICKY)]
