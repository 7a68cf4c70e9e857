"""The stored position table."""

import pytest
import torch

from transformers_grit import GritForCaptioning, quantize

TABLE = "caption_generator.embed_positions.weight"
PIXELS = torch.linspace(-1, 1, 3 * 32 * 72).view(1, 3, 32, 72)


@pytest.fixture
def model(make_model):
    model = make_model(max_position_embeddings=6)
    model.get_buffer(TABLE).normal_()
    return model


def test_a_new_table_is_the_sinusoid(make_model):
    stored, computed, ids = make_model(max_position_embeddings=6), make_model(), torch.tensor([[2, 5, 6, 7, 8, 9]])
    assert stored.state_dict().keys() - computed.state_dict().keys() == {TABLE}
    assert torch.equal(stored(PIXELS, input_ids=ids).logits, computed(PIXELS, input_ids=ids).logits)


def test_the_table_is_saved_and_never_trained(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = GritForCaptioning.from_pretrained(tmp_path).requires_grad_(True)
    loaded(PIXELS, labels=torch.tensor([[2, 5, 3]])).loss.backward()
    torch.optim.AdamW(loaded.parameters(), 1).step()
    assert torch.equal(loaded.get_buffer(TABLE), model.get_buffer(TABLE))


@pytest.mark.parametrize("options", [{}, {"use_cache": False}], ids=["our search", "transformers' search"])
@pytest.mark.parametrize("int8", [False, True])
@torch.no_grad()
def test_every_path_reads_row_i_plus_one(model, int8, options):
    model = quantize(model) if int8 else model
    scored = {"min_new_tokens": 6, "max_new_tokens": 6, "return_dict_in_generate": True, "output_scores": True}
    generated = model.generate(PIXELS, **scored, **options)
    ids = generated.sequences
    output = model(PIXELS, input_ids=ids[:, :-1], output_hidden_states=True)
    embedded = model.get_input_embeddings()(ids[:, :-1]) + model.get_buffer(TABLE)[1:]
    torch.testing.assert_close(output.hidden_states[0], embedded)
    score = output.logits.log_softmax(-1).gather(2, ids[:, 1:, None]).sum()
    torch.testing.assert_close(generated.sequences_scores[0], score, atol=1e-3, rtol=0)


def test_past_the_table_the_limit_is_named(model):
    with pytest.raises(ValueError, match="has 7 tokens, but this model reads at most 6"):
        model(PIXELS, input_ids=torch.full((1, 7), 5))
    with pytest.raises(ValueError, match=r"at most 6 tokens .* prefix of 2 and max_new_tokens=5 ask for 7"):
        model.generate(PIXELS, input_ids=torch.tensor([[5, 6]]), max_new_tokens=5)
