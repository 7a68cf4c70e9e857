from dataclasses import fields

import pytest
import typer

from transformers_grit import cli
from transformers_grit.model.caption_options import CaptionOptions
from transformers_grit.model.pipelines.endpoint import checked_parameters


@pytest.mark.parametrize("option", fields(CaptionOptions), ids=lambda option: option.name)
def test_a_field_is_checked_by_the_server_and_has_its_flag(option):
    assert checked_parameters({option.name: option.default}).get(option.name) == option.default
    with pytest.raises(ValueError, match=f"{option.name} must be"):
        checked_parameters({option.name: {"a": 1}})
    flags = {own.name: own.opts[0] for own in typer.main.get_command(cli.app).commands["caption"].params}
    assert flags.get(option.name, "") == option.metadata["flag"]


def test_the_record_has_the_keys_and_values_that_caption_files_store():
    options = CaptionOptions(
        output_confidence=True, trigger="", mention="Rex", exclude="sink, cat", min_confidence=0.0
    )
    assert options.record() == {
        **{"--words or --draw": False, "--tags": 0, "--sentence": False, "--trigger": None, "--mention": ["Rex"]},
        **{"--exclude": ["cat", "sink"], "--gender-neutral": False, "--length": None, "--min-confidence": "0.0"},
    }
