"""The exported paper's model finds the captions that the authors' code found."""

import json
import os
from pathlib import Path

import pytest

from transformers_grit.export.caption import Captioner

HERE = Path(__file__).parent


@pytest.mark.skipif(
    not os.environ.get("GRIT_SLOW_TESTS"), reason="a full-size export takes minutes: set GRIT_SLOW_TESTS"
)
def test_the_best_beam_and_its_score(downloaded, grit, tmp_path):
    assert not grit("export", "--model", downloaded("caption-2023"), "--output", tmp_path).error
    exported, cases = Captioner(tmp_path), json.loads((HERE / "caption-2023.expected.json").read_text())
    for name in cases.keys() - {"batch"}:  # there the authors' code lets padding reach the backbone
        picture, expected = exported.read(HERE / f"{name}.png"), cases[name]
        assert list(picture.shape[:2]) == expected["size"]
        state = exported.search([picture])
        assert state["tokens"][0, 0, 1:].tolist()[: len(expected["beams"][0][0])] == expected["beams"][0][0]
        assert state["scores"][0, 0] == pytest.approx(expected["beam_log_probs"][0][0], abs=1e-3)
