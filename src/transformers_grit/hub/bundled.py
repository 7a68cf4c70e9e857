"""Our own models. The package holds only their trained weights, which are joined with a Hub backbone on first use."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import cached_assets_path
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from ..files import new_folder
from ..model.hub_errors import first_line, quiet_retries
from ..model.image_processing_grit import GritImageProcessor
from ..model.model_card import CARD
from ..model.modeling_grit import GritForCaptioning
from ..model.processing_grit import GritProcessor
from ..model.tokenization_grit import GritTokenizer
from .backbones import captioner_from_backbone
from .weights import load_whole_model

logger = logging.getLogger(__name__)

SAMPLE_PHOTO = Path(__file__).with_name("sample.jpg")
BACKBONE_PREFIX = "extractor.backbone.model."
WEIGHTS = "trained.safetensors"
SETTINGS = "settings.json"


@dataclass(frozen=True)
class BundledModel:
    """A model whose trained weights, settings and card are in the folder `name` beside this file.

    Args:
        backbone: The Hub repository of the frozen backbone that it was trained on.
        terms: Whose weights they are and how they may be used, for `grit download` to say.
        former_fingerprints: What caption files record for its weights of earlier releases.
    """

    name: str
    backbone: str
    backbone_megabytes: int
    terms: str
    former_fingerprints: tuple[str, ...] = ()

    @property
    def bundle(self) -> Path:
        return Path(__file__).with_name(self.name)

    def folder(self) -> Path:
        """An ordinary model folder in the Hugging Face cache, which is made if need be."""
        # The folder holds a copy of the model's code, so it is made anew when that changes too.
        code = sorted(Path(__file__).parents[1].glob("model/*.py"))
        files = [self.bundle / WEIGHTS, self.bundle / SETTINGS, self.bundle / CARD, *code]
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
        folder = cached_assets_path("transformers-grit", subfolder=digest) / self.name
        if not folder.is_dir():
            with contextlib.suppress(FileExistsError):  # another process was faster
                join(self, folder)
        return folder


BUNDLED_MODELS = {
    model.name: model
    for model in [
        BundledModel(
            "grit-mini",
            backbone="facebook/dinov2-small",
            backbone_megabytes=88,
            terms="grit-mini is our own model, not the paper's. It is for non-commercial use (CC BY-NC 4.0).",
            # In float32, float16, bfloat16 and int8.
            former_fingerprints=("972538180fb19b13", "c6d8dd65dea4f0a5", "c1d025abb406cda6", "9c6af3d0ececccbb"),
        ),
    ]
}
DEFAULT_MODEL = "grit-mini"


def grit_mini() -> Path:
    """The folder of grit-mini, an ordinary model folder in the Hugging Face cache."""
    return BUNDLED_MODELS["grit-mini"].folder()


def bundled_model(name: str | None) -> BundledModel | None:
    """The model of ours that `--model name` means, if any. `None` means the default; a folder of that name wins."""
    if name is None:
        return BUNDLED_MODELS[DEFAULT_MODEL]
    return None if Path(name).is_dir() else BUNDLED_MODELS.get(name)


def join(ours: BundledModel, folder: Path) -> None:
    """Write a model folder from a bundle and the backbone that it was trained on."""
    bundle = ours.bundle
    settings = json.loads((bundle / SETTINGS).read_text(encoding="utf-8"))
    try:
        with quiet_retries():
            model = captioner_from_backbone(ours.backbone, **settings["config"])
    except OSError as error:
        raise OSError(
            f"{ours.name} needs {ours.backbone} ({ours.backbone_megabytes} MB) from the Hub once. Connect to the "
            f"network, or give a --model folder. ({first_line(error)})"
        ) from error
    logger.info("Joining %s with its backbone %s. This happens once.", ours.name, ours.backbone)
    pretrained = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(BACKBONE_PREFIX)}
    model.load_state_dict(pretrained | load_file(bundle / WEIGHTS))
    model.generation_config = GenerationConfig(**settings["generation_config"])
    processor = GritProcessor(GritImageProcessor(size=settings["image_size"]), GritTokenizer(settings["vocabulary"]))
    with new_folder(folder) as scratch:
        model.save_pretrained(scratch)
        processor.save_pretrained(scratch)
        shutil.copyfile(bundle / CARD, scratch / CARD)


def split(folder: str | os.PathLike[str], bundle: Path = BUNDLED_MODELS["grit-mini"].bundle) -> None:
    """The reverse of `join`, for a model trained on a frozen backbone. The weights are stored in fp16."""
    model = load_whole_model(GritForCaptioning, os.fspath(folder))
    processor = GritProcessor.from_pretrained(folder, trust_remote_code=False)
    config, defaults = model.config.to_dict(), type(model.config)().to_dict()
    derived = {"backbone_config", "architectures", "dtype", "_name_or_path"}
    generation = model.generation_config.to_diff_dict()
    settings = {
        "config": {key: config[key] for key in defaults.keys() - derived if config[key] != defaults[key]},
        "generation_config": {key: value for key, value in generation.items() if key != "transformers_version"},
        "image_size": processor.image_processor.size,
        "vocabulary": processor.tokenizer.convert_ids_to_tokens(range(len(processor.tokenizer))),
    }
    trained = {name: t.half() for name, t in model.state_dict().items() if not name.startswith(BACKBONE_PREFIX)}
    save_file(trained, bundle / WEIGHTS)
    (bundle / SETTINGS).write_text(json.dumps(settings, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")
