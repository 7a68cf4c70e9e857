"""Stand-ins for SigLIP and DETR, saved as the Hub has them."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForObjectDetection,
    DetrImageProcessor,
    PreTrainedTokenizerFast,
    SiglipConfig,
    SiglipModel,
)

NAMES = ["square", "red", "green", "blue", "fire hydrant", "owl", "dog", "unicorn"]
TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1], "out_indices": [2]}
DETR = {"d_model": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 1, "backbone_config": RESNET}


def save_siglip(folder):
    torch.manual_seed(0)
    letters = {letter: index for index, letter in enumerate(["</s>", *" abcdefghijklmnopqrstuvwxyz"])}
    text = TOWER | {"vocab_size": len(letters), "max_position_embeddings": 32}
    text |= {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=TOWER | {"image_size": 32, "patch_size": 8}))
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel(letters, unk_token="</s>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="</s>").save_pretrained(folder)
    return folder


def save_detr(folder):
    torch.manual_seed(0)
    labels = {"id2label": {0: "square", 1: "dog"}, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model = AutoModelForObjectDetection.from_config(AutoConfig.for_model("detr", **DETR, **labels))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 10  # its heads start out blind to the image
    model.save_pretrained(folder)
    DetrImageProcessor().save_pretrained(folder)
    return folder
