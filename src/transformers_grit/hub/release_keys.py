"""Where each of our parameters is in the authors' checkpoints."""

import re
from collections.abc import Iterable, Sequence

Rules = Sequence[tuple[str, str]]
MAX_NAMED_KEYS = 20

# Stored by the release and never read; a captioner also has no use for the class heads and the last box head.
UNUSED = re.compile(
    r"cap_generator\.layers\.\d+\.fc_alpha2\.(weight|bias)"
    r"|.+\.running_\w+"
    r"|detector\.backbone\.norm[123]\.(weight|bias)"
    r"|detector\.backbone\.layers\.\d\.downsample\.(expansion\.weight|norm2\.(weight|bias))"
    r"|detector\.det_module\.level_embed"
    r"|detector\.det_module\.(class_embed\.\d|bbox_embed\.6\.layers\.\d)\.(weight|bias)"
    r"|detector\.(det_module\.)?attr_head\.(od_cls_embed\.weight|attr_linear[12]\.(weight|bias))"
)
CLASS_EMBEDDING = "attr_head.od_cls_embed.weight"
POSITION_TABLE = "cap_generator.pos_emb.weight"
POSITION_INDEX = re.compile(r"detector\.backbone\.layers\.\d\.blocks\.\d+\.attn\.relative_position_index")

# From our name to theirs. Each rule rewrites the result of the rules before it.
SWIN_RULES: Rules = (
    (r"^patch_", "patch_embed."),
    (r"^stages\.", "layers."),
    (r"\.merge\.", ".downsample."),
    (r"\.attention_norm\.", ".norm1."),
    (r"\.mlp_norm\.", ".norm2."),
    (r"\.attention\.qkv_proj\.", ".attn.qkv."),
    (r"\.attention\.o_proj\.", ".attn.proj."),
    (r"\.attention\.relative_position_bias$", ".attn.relative_position_bias_table"),
    (r"\.(fc[12])\.", r".mlp.\1."),
)
LEVEL_RULES: Rules = ((r"^projs\.(\d)\.", r"\1.0."), (r"^norms\.(\d)\.", r"\1.1."))
REGION_RULES: Rules = (
    (r"^queries$", "query_embed.weight"),
    (r"^layers\.", "decoder_layers."),
    (r"^box_heads\.", "bbox_embed."),
    (r"\.self_attention\.[qkv]_proj\.", ".self_attn.in_proj_"),
    (r"\.self_attention\.o_proj\.", ".self_attn.out_proj."),
    (r"\.cross_attention\.", ".cross_attn."),
    (r"\.o_proj\.", ".output_proj."),
    (r"\.v_proj\.", ".value_proj."),
    (r"\.cross_attention_norm\.", ".norm1."),
    (r"\.self_attention_norm\.", ".norm2."),
    (r"\.feed_forward\.norm\.", ".norm3."),
    (r"\.feed_forward\.fc", ".linear"),
)
LAYER_RULES: Rules = (
    (r"\.([qkvo])_proj\.", r".attention.fc_\1."),
    (r"\.feed_forward\.norm\.", ".pwff.layer_norm."),
    (r"\.feed_forward\.", ".pwff."),
    (r"\.self_attention_norm\.", ".self_attention.layer_norm."),
)
GRID_RULES: Rules = (
    *LAYER_RULES,
    (r"^input_proj\.", "fc."),
    (r"^input_norm\.", "layer_norm."),
    (r"\.self_attention\.", ".mhatt."),
    (r"\.memory_(k|v)\w+$", r".mhatt.attention.m_\1"),
)
GENERATOR_RULES: Rules = (
    *LAYER_RULES,
    (r"^embed_tokens\.", "word_emb."),
    (r"^embed_positions\.", "pos_emb."),
    (r"\.self_attention\.", ".self_att."),
    (r"\.fusion\.norms\.(\w+)\.", r".fusion.attentions.\1.layer_norm."),
    (r"\.fusion\.attentions\.grid\.", ".vis_att1."),
    (r"\.fusion\.attentions\.regions\.", ".vis_att2."),
    (r"\.fusion\.gate\.", ".fc_alpha1."),
)
DETECTION_RULES: Rules = (
    (r"^class_heads\.", "det_module.class_embed."),
    (r"^last_box_head\.", "det_module.bbox_embed.6."),
    (r"^attribute_head\.class_embedding\.", "attr_head.od_cls_embed."),
    (r"^attribute_head\.fc", "attr_head.attr_linear"),
)
PARTS: Sequence[tuple[str, str, Rules]] = (
    ("extractor.backbone.", "detector.backbone.", SWIN_RULES),
    ("extractor.region_network.level_", "detector.input_proj.", LEVEL_RULES),
    ("extractor.region_network.", "detector.det_module.", REGION_RULES),
    ("detection_heads.", "detector.", DETECTION_RULES),
    ("grid_network.", "grid_net.", GRID_RULES),
    ("caption_generator.", "cap_generator.", GENERATOR_RULES),
    ("lm_head.", "cap_generator.fc.", ()),
)


def listed_keys(problem: str, keys: Iterable[str]) -> list[str]:
    """A line for an error message, or none without keys."""
    names = sorted(set(keys))
    more = f" and {len(names) - MAX_NAMED_KEYS} more" if len(names) > MAX_NAMED_KEYS else ""
    return [f"{problem}: {', '.join(names[:MAX_NAMED_KEYS])}{more}"] if names else []


def apply_rules(name: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def release_key(name: str) -> tuple[str, int | None]:
    """The key that holds our parameter `name`, and which third of it where queries, keys and values are fused."""
    ours, theirs, rules = next(part for part in PARTS if name.startswith(part[0]))
    key = theirs + apply_rules(name.removeprefix(ours), rules)
    return key, "qkv".index(name.split(".")[-2][0]) if ".in_proj_" in key else None
