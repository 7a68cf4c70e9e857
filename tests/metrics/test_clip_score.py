import string

import evaluate
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPProcessor, CLIPTokenizer

from transformers_grit.metrics import clip_score, metric_path, score_captions

SIDE = 16
MAX_TOKENS = 40
CAPTIONS = ["a dog", "two cats on a sofa", "zebra", "x y z", "buses", "q", "a very long caption " * 20, "kite"]


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    symbols = [
        *string.ascii_lowercase,
        *(f"{c}</w>" for c in string.ascii_lowercase),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    tokenizer = CLIPTokenizer(vocab={symbol: index for index, symbol in enumerate(symbols)}, merges=[])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "max_position_embeddings": MAX_TOKENS}
    torch.manual_seed(0)
    config = CLIPConfig(
        text_config=sizes | text, vision_config=sizes | {"image_size": SIDE, "patch_size": 8}, projection_dim=4
    )
    folder = tmp_path_factory.mktemp("clip")
    CLIPModel(config).save_pretrained(folder)
    image_processor = CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=SIDE)
    CLIPProcessor(image_processor=image_processor, tokenizer=tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def photos():
    generator = np.random.default_rng(0)
    return [
        Image.fromarray(generator.integers(256, size=(2, 4, 3), dtype=np.uint8)).resize((64, 32)) for _ in CAPTIONS
    ]


@torch.no_grad()
def cosine(folder, caption, photo):
    """One pair at a time, with no processor."""
    model = CLIPModel.from_pretrained(folder)
    ids = CLIPTokenizer.from_pretrained(folder)(f"A photo depicts {caption}").input_ids
    ids = [*ids[:-1][: MAX_TOKENS - 1], ids[-1]]
    pixels = np.asarray(photo.resize((2 * SIDE, SIDE), Image.Resampling.BICUBIC))[:, SIDE // 2 : -SIDE // 2] / 255
    pixels = (pixels - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]
    text = model.text_projection(model.text_model(torch.tensor([ids])).last_hidden_state[0, -1])
    image = model.visual_projection(model.vision_model(torch.tensor(pixels).float().permute(2, 0, 1)[None])[1][0])
    return float(text @ image / text.norm() / image.norm())


@pytest.fixture(scope="module")
def expected(tiny_clip, photos):
    cosines = [cosine(tiny_clip, caption, photo) for caption, photo in zip(CAPTIONS, photos, strict=True)]
    assert min(cosines) < 0 < max(cosines), "both sides of the clamp must be tested"
    return [2.5 * max(value, 0) for value in cosines]


def test_clip_score_follows_its_paper(tiny_clip, photos, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(clip_score, "_BATCH_SIZE", 3)
    photos[0].convert("RGBA").save(tmp_path / "first.png")
    images = [tmp_path / "first.png", *photos[1:]]
    scores = score_captions(CAPTIONS, None, ["clip_score"], images=images, clip_model=tiny_clip)
    assert scores.rows["clip_score"] == pytest.approx(expected, abs=1e-4)
    assert scores.overall == pytest.approx({"clip_score": np.mean(expected)}, abs=1e-4)


def test_an_empty_caption_scores_zero(tiny_clip, photos):
    photo = max(photos, key=lambda photo: cosine(tiny_clip, "", photo))
    assert cosine(tiny_clip, "", photo) > 0
    assert score_captions([""], None, ["clip_score"], images=[photo], clip_model=tiny_clip).overall["clip_score"] == 0


def test_the_device_is_used(tiny_clip, photos):
    with pytest.raises(ValueError, match="device 'cuda:99'"):
        score_captions(["a"], None, ["clip_score"], images=photos[:1], clip_model=tiny_clip, device="cuda:99")


def test_the_evaluate_module_takes_images(tiny_clip, photos, expected, tmp_path):
    metric = evaluate.load(metric_path("clip_score"), cache_dir=str(tmp_path))
    result = metric.compute(predictions=CAPTIONS, images=photos, clip_model=tiny_clip, per_row=True)
    assert result["clip_score"] == pytest.approx(expected, abs=1e-4)
