import pytest
import torch
from transformers import pipeline

from transformers_grit.data import EMOTIONS, CaptionCollator
from transformers_grit.hub.loading import load_captioner
from transformers_grit.metrics import score_captions
from transformers_grit.training import train
from transformers_grit.training.caption_objectives import CrossEntropy, SelfCritical
from transformers_grit.training.rewards import CiderReward, RewardBySource

CORPUS = [["a dog on the grass", "a big dog"], ["a cat with a red square", "the cat"], ["two blue circle"]]


def test_cross_entropy_is_the_models_own_loss(make_model, tiny_processor, pictures):
    model = make_model()
    batch = CaptionCollator(tiny_processor)(
        [{"image": p, "captions": c} for p, c in zip(pictures, CORPUS, strict=False)]
    )
    objective = CrossEntropy(model)
    torch.testing.assert_close(objective(batch)["caption"] / objective.counts(batch)["caption"], model(**batch).loss)


@pytest.mark.parametrize("reward_eos", [True, False])
def test_only_the_default_reward_cares_where_a_caption_ends(reward_eos):
    reward = CiderReward(CORPUS, reward_eos)
    finished, cut_off = reward(["a big dog", "a big dog"], [True, False], CORPUS[:1])
    assert finished > cut_off > 0 if reward_eos else finished == cut_off > 0


def test_each_source_pays_by_its_own_frequencies():
    dogs = [["a dog runs"], ["a dog sits"], ["a dog swims"]]
    mixed = [["a dog eats"], ["a bus stops"], ["a cat sleeps"]]
    captions, finished = ["a dog", "a dog runs", "a dog", "a dog eats"], [False] * 4
    paid = RewardBySource([dogs, mixed], False)(captions, finished, [dogs[0], mixed[0]])
    assert paid[0] == 0 < paid[2]
    assert paid[2:] == CiderReward(mixed, False)(captions[2:], finished[2:], mixed[:1])


@pytest.mark.parametrize("texts", [("一只狗在跑。", "猫睡觉", "一只狗"), ("ཁྱི་རྒྱུག", "ཞིམ", "ཁྱི"), ("ｲﾇｶﾞﾊｼﾙ", "ﾈｺ", "ｲﾇ")])
def test_the_reward_of_an_unspaced_script_is_its_score(texts):
    first, second, caption = texts
    rewards = CiderReward([[first], [second]], reward_eos=False)([caption, second], [True] * 2, [[first], [second]])
    with pytest.warns(UserWarning, match="by character"):
        score = score_captions([caption, second], [[first], [second]], ["cider"]).overall["cider"]
    assert rewards[0] > 0 and sum(rewards) / 2 == pytest.approx(score)


def reward_by_spelling(captions, finished, references):
    """An untrained model's captions earn no CIDEr, and so would all be equal."""
    return [sum(map(ord, caption)) % 7 / 7 for caption in captions]


def test_self_critical_gradients_reach_the_generator_under_autocast(make_model, tiny_processor, pictures):
    model = make_model().train()
    objective = SelfCritical(model, tiny_processor.tokenizer, reward_by_spelling, 5)
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective({**tiny_processor(images=pictures[:3], return_tensors="pt"), "references": CORPUS})["caption"]
    loss.backward()
    assert all(parameter.grad is not None for parameter in model.caption_generator.parameters())
    assert model.caption_generator.training
    assert not model.lm_head.weight.grad[0].any(), "<unk> gains nothing from what bad captions lose"


def test_self_critical_loss_is_the_papers_over_the_tokens_that_can_be_drawn(make_model, tiny_processor, pictures):
    model, tokenizer, reward = make_model(), tiny_processor.tokenizer, reward_by_spelling
    inputs = tiny_processor(images=pictures[:3], return_tensors="pt")
    beams = model.generate(**inputs, num_return_sequences=5, return_dict_in_generate=True, output_scores=True)
    captions = tokenizer.batch_decode(beams.sequences, skip_special_tokens=True)
    rewards = torch.tensor(reward(captions, [False] * 15, CORPUS)).view(3, 5)
    unmasked = model.compute_transition_scores(
        beams.sequences, beams.scores, beams.beam_indices, normalize_logits=True
    )
    expected = (-(rewards - rewards.mean(1, keepdim=True)) * unmasked.sum(1).view(3, 5) / 20).mean()
    assert expected.abs() > 1e-6

    encoded = []
    model.extractor.register_forward_hook(lambda *_: encoded.append(1))
    objective, batch = SelfCritical(model, tokenizer, reward, 5), {**inputs, "references": CORPUS}
    torch.testing.assert_close(
        objective(batch)["caption"] / objective.counts(batch)["caption"], expected, atol=1e-6, rtol=1e-2
    )
    assert len(encoded) == 1


def test_self_critical_training_of_a_model_with_names_keeps_its_cross_entropy(names_folder, pictures):
    model, processor = load_captioner(str(names_folder), "cpu")
    inputs = CaptionCollator(processor)([{"image": picture, "captions": ["a red square"]} for picture in pictures[:3]])
    batch = {**inputs, "image_index": torch.arange(3), "references": CORPUS}
    objective, plain = SelfCritical(model, processor.tokenizer, reward_by_spelling, 2), CrossEntropy(model)
    assert objective.weights == {"caption": 1.0, "cross_entropy": 0.1}
    assert objective.counts(batch)["cross_entropy"] == plain.counts(batch)["caption"]
    torch.testing.assert_close(objective(batch)["cross_entropy"], plain(batch)["caption"])
    for share, weights in {0.5: {"cross_entropy": 0.5}, 0: {}}.items():
        objective = SelfCritical(model, processor.tokenizer, reward_by_spelling, 2, keep_cross_entropy=share)
        assert objective.weights == {"caption": 1.0} | weights


def test_a_grounded_model_learns_captions_and_emotions(make_recipe, read_log, tmp_path, colour_data):
    config = {"emotions": EMOTIONS, "grid_class_token": True, "dropout": 0}
    folder = train(
        make_recipe(
            config=config,
            freeze="extractor",
            cache_features=True,
            max_steps=200,
            evaluate_every=200,
            learning_rate=3e-3,
            schedule="linear",
        )
    )
    [scores] = read_log(tmp_path / "run", "validation")
    assert scores["emotion_accuracy"] == 1
    results = pipeline("image-to-text", model=str(folder))([colour_data[1] / f"{index}.png" for index in range(3)])
    assert [result["emotion"] for [result] in results] == ["anger", "contentment", "sadness"]
    for [result], colour in zip(results, ["red", "green", "blue"], strict=True):
        assert f"{colour} square" in result["generated_text"]


def test_self_critical_training_raises_the_reward_from_the_last_stages_best(make_recipe, read_log, tmp_path):
    stages = [
        {"max_steps": 25, "learning_rate": 3e-3},
        {"objective": "self_critical", "max_steps": 30, "batch_size": 21},
    ]
    train(
        make_recipe(config={"dropout": 0}, freeze="extractor", cache_features=True, evaluate_every=30, stages=stages)
    )
    rewards = [record["reward"] for record in read_log(tmp_path / "run", "train", "2-self_critical")]
    assert rewards[0] > 0.2, "an untrained model earns nothing"
    assert rewards[-1] > 1.1 * rewards[0]
