"""A new model on a pretrained backbone from timm or transformers."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoBackbone, AutoConfig, AutoImageProcessor, PreTrainedConfig, TimmBackboneConfig

from ..model.configuration_grit import GritConfig
from ..model.modeling_grit import GritForCaptioning
from ..model.network.backbone import library_model_class
from .release_keys import SWIN_RULES, apply_rules, listed_keys
from .revisions import revision_of
from .weights import load_whole_model, quiet_loading

NUM_LEVELS = 3  # strides 8, 16 and 32 of the usual backbones
HEAD = re.compile(r"(\w+\.)?(classifier|cls_classifier|distillation_classifier|pooler)\.|text_model\.|logit_")
# A transformers backbone may put a norm of its own on each level, in place of the classifier's final one.
LEVEL_NORM = re.compile(r"(\w+\.)?(hidden_states_norms|layernorm)\.")
TIMM_SWIN_HEAD = ("norm.", "head.")


def captioner_from_backbone(name: str | os.PathLike[str], **config_fields: Any) -> GritForCaptioning:
    """A captioner whose backbone is pretrained and whose other weights are new.

    Args:
        name: A timm model, with or without `timm/`, or a repository or folder of timm or transformers. A timm Swin
            is loaded into GRIT's own Swin. Of SigLIP, the image tower is taken. The towers of the bundled models are
            taken at the commits in `REVISIONS`.
        config_fields: Fields of `GritConfig`.

    Raises:
        ValueError: If a weight of the backbone, other than its classifier's, would be left out or made anew.
    """
    return model_from_backbone(GritForCaptioning, name, **config_fields)


def model_from_backbone(model_class: Any, name: str | os.PathLike[str], **config_fields: Any) -> Any:
    """Like `captioner_from_backbone`, for a captioner's or a detector's class."""
    if unknown := sorted(config_fields.keys() - vars(GritConfig()).keys()):
        raise ValueError(f"GritConfig has no field {', '.join(unknown)}.")
    name = os.fspath(name)
    is_folder = Path(name).is_dir()
    if not is_folder and "/" not in name.removeprefix("timm/"):
        return _from_timm(model_class, name.removeprefix("timm/"), config_fields)
    with quiet_loading():
        backbone_config = AutoConfig.from_pretrained(name, revision=revision_of(name))
    if backbone_config.model_type == "timm_wrapper":
        return _from_timm(model_class, f"{'local-dir' if is_folder else 'hf-hub'}:{name}", config_fields)
    backbone_config = getattr(backbone_config, "vision_config", backbone_config)  # of an image-text model
    return _from_transformers(model_class, name, backbone_config, config_fields)


def detector_fields(name: str, image_mean: Sequence[float], image_std: Sequence[float]) -> dict[str, Any]:
    """The config's fields for a transformers detector as the region network, given how pixels will be normalised."""
    theirs = AutoImageProcessor.from_pretrained(name, revision=revision_of(name))
    means, stds = (theirs.image_mean, theirs.image_std) if theirs.do_normalize else ([0] * 3, [1] * 3)
    return {
        "region_config": AutoConfig.from_pretrained(name, revision=revision_of(name)),
        "region_pixel_scale": [ours / std for ours, std in zip(image_std, stds, strict=True)],
        "region_pixel_shift": [(ours - mean) / std for ours, mean, std in zip(image_mean, means, stds, strict=True)],
    }


def fill_detector(model: Any, name: str) -> None:
    """Load the weights of the detector that `detector_fields` described."""
    detector = model.extractor.region_network.model
    pretrained = load_whole_model(type(detector), name, config=detector.config, dtype=torch.float32)
    detector.load_state_dict(pretrained.state_dict())


def _require_complete(name: str, left_out: Iterable[str], new: Iterable[str], misshapen: Iterable[str]) -> None:
    problems = [
        *listed_keys("would be left out", left_out),
        *listed_keys("would be initialised anew", new),
        *listed_keys("have other shapes", misshapen),
    ]
    if problems:
        raise ValueError(f"{name} does not fit as a backbone. These weights\n  " + "\n  ".join(problems))


def _load(name: str, module: nn.Module, weights: Mapping[str, Tensor], sources: Mapping[str, str]) -> None:
    """Copy all of `weights` into `module`. `sources` maps the module's keys to theirs."""
    own = module.state_dict()
    found = {key: source for key, source in sources.items() if source in weights}
    _require_complete(
        name,
        left_out=weights.keys() - sources.values(),
        new=set(sources.values()) - weights.keys(),
        misshapen=(source for key, source in found.items() if weights[source].shape != own[key].shape),
    )
    module.load_state_dict(own | {key: weights[source] for key, source in found.items()})


def _from_transformers(model_class: Any, name: str, config: PreTrainedConfig, config_fields: dict[str, Any]) -> Any:
    config.dtype = torch.float32
    if library_model_class(config) is AutoBackbone:
        has_stages = hasattr(config, "depths") or hasattr(config, "hidden_sizes")
        config.out_indices = list(range(-min(NUM_LEVELS, len(config.stage_names) - 1) if has_stages else -1, 0))
    model = model_class(GritConfig(backbone_config=config, **config_fields))
    backbone = model.get_submodule("extractor.backbone.model")
    with quiet_loading():
        pretrained, report = type(backbone).from_pretrained(
            name,
            revision=revision_of(name),
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    has_level_norms = hasattr(backbone, "hidden_states_norms")
    left_out, new = (
        [key for key in report[kind] if not HEAD.match(key) and not (has_level_norms and LEVEL_NORM.match(key))]
        for kind in ("unexpected_keys", "missing_keys")
    )
    _require_complete(name, left_out, new, [key for key, *_ in report["mismatched_keys"]])
    backbone.load_state_dict({key: tensor for key, tensor in pretrained.state_dict().items() if not HEAD.match(key)})
    return model


def _from_timm(model_class: Any, name: str, config_fields: dict[str, Any]) -> Any:
    import timm  # slow to import, and most models don't need it

    is_registered = ":" not in name
    if is_registered and not timm.is_model(name):
        raise ValueError(f"The backbone {name!r} is not a timm model, a folder or a repository (owner/name).")
    try:
        pretrained = timm.create_model(name, pretrained=True)
    except RuntimeError as error:  # an unknown tag, no weights, or weights that don't fit; timm names them
        raise ValueError(f"timm can't load the backbone {name}: {error}") from error
    if isinstance(pretrained, timm.models.SwinTransformer):
        return _from_timm_swin(model_class, name, pretrained, config_fields)

    last_of_stride = {level["reduction"]: index for index, level in enumerate(pretrained.feature_info)}
    backbone_config = TimmBackboneConfig(
        # A saved model must be able to build its backbone without this folder or repository.
        backbone=name if is_registered else pretrained.pretrained_cfg["architecture"],
        out_indices=list(last_of_stride.values())[-NUM_LEVELS:],
    )
    model = model_class(GritConfig(backbone_config=backbone_config, **config_fields))
    (network,) = model.get_submodule("extractor.backbone.model").children()

    # timm's feature wrappers prefix or flatten the names, and cut off the head: all that follows the last level.
    weights = pretrained.state_dict()
    by_flat_name = {key.replace(".", "_"): key for key in weights}
    sources = {
        key: by_flat_name.get(re.sub(r"^(model|body)\.", "", key).replace(".", "_"), key)
        for key in network.state_dict()
    }
    while weights and next(reversed(weights)) not in sources.values():
        weights.popitem()
    _load(name, network, weights, sources)
    return model


def _from_timm_swin(model_class: Any, name: str, swin: Any, config_fields: dict[str, Any]) -> Any:
    shape = {
        "swin_patch_size": swin.patch_embed.patch_size[0],
        "swin_embed_dim": swin.embed_dim,
        "swin_depths": [len(stage.blocks) for stage in swin.layers],
        "swin_num_heads": [stage.blocks[0].attn.num_heads for stage in swin.layers],
        "swin_window_size": swin.layers[0].blocks[0].window_size[0],
    }
    model = model_class(GritConfig(**shape | config_fields))
    backbone = model.extractor.backbone
    extra_merge = f"stages.{len(swin.layers) - 1}.merge."
    # timm counts a merge as the start of the next stage.
    sources = {
        key: re.sub(r"\d+(?=\.downsample)", lambda stage: str(int(stage[0]) + 1), apply_rules(key, SWIN_RULES))
        for key in backbone.state_dict()
        if not key.startswith(extra_merge)
    }
    weights = {key: tensor for key, tensor in swin.state_dict().items() if not key.startswith(TIMM_SWIN_HEAD)}
    _load(name, backbone, weights, sources)
    return model
