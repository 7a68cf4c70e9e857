import pytest
import torch
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from transformers_grit.data import CaptionCollator
from transformers_grit.metrics import score_captions
from transformers_grit.training import CaptionMetrics


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_seq2seq_trainer_scores_what_the_model_writes_unaided(make_model, tiny_processor, pictures, tmp_path):
    model, references = make_model(), [["a dog", "the red cat"], ["two big square"], ["a photo"], ["left", "grass"]]
    alone = model.generate(**tiny_processor(images=pictures, return_tensors="pt"))
    expected = tiny_processor.batch_decode(alone, skip_special_tokens=True)
    arguments = Seq2SeqTrainingArguments(
        tmp_path, predict_with_generate=True, per_device_eval_batch_size=3, remove_unused_columns=False
    )
    metrics = CaptionMetrics(tiny_processor, references)
    trainer = Seq2SeqTrainer(model, arguments, CaptionCollator(tiny_processor), compute_metrics=metrics)
    result = trainer.predict([{"image": p, "captions": texts} for p, texts in zip(pictures, references, strict=True)])
    assert tiny_processor.batch_decode(result.predictions.clip(min=1), skip_special_tokens=True) == expected
    assert result.metrics["test_cider"] == score_captions(expected, references).overall["cider"]
    # The trainer has written transformers' defaults into the model's generation config.
    assert torch.equal(model.generate(**tiny_processor(images=pictures, return_tensors="pt")), alone)
