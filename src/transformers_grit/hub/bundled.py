"""grit-mini. The package holds only its trained weights; they are joined with the Hub's backbone on first use."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
from pathlib import Path

from huggingface_hub import cached_assets_path
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from ..model.hub_errors import first_line, quiet_retries
from ..model.image_processing_grit import GritImageProcessor
from ..model.model_card import CARD
from ..model.processing_grit import GritProcessor
from ..model.tokenization_grit import GritTokenizer
from .backbones import captioner_from_backbone
from .folders import new_folder
from .loading import load_captioner

logger = logging.getLogger(__name__)

BUNDLE = Path(__file__).with_name("grit-mini")
SAMPLE_PHOTO = Path(__file__).with_name("sample.jpg")
BACKBONE = "facebook/dinov2-small"
BACKBONE_PREFIX = "extractor.backbone.model."
WEIGHTS = "trained.safetensors"
SETTINGS = "settings.json"
# Caption files record these for the weights of earlier releases, in float32, float16, bfloat16 and int8.
FORMER_FINGERPRINTS = ("972538180fb19b13", "c6d8dd65dea4f0a5", "c1d025abb406cda6", "9c6af3d0ececccbb")


def grit_mini() -> Path:
    """The folder of the bundled model, an ordinary model folder in the Hugging Face cache."""
    # The folder holds a copy of the model's code, so it is made anew when that changes too.
    files = [BUNDLE / WEIGHTS, BUNDLE / SETTINGS, BUNDLE / CARD, *sorted(Path(__file__).parents[1].glob("model/*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
    folder = cached_assets_path("transformers-grit", subfolder=digest) / "grit-mini"
    if not folder.is_dir():
        with contextlib.suppress(FileExistsError):  # another process was faster
            join(BUNDLE, BACKBONE, folder)
    return folder


def join(bundle: Path, backbone: str, folder: Path) -> None:
    """Write a model folder from a bundle and the backbone that it was trained on."""
    settings = json.loads((bundle / SETTINGS).read_text(encoding="utf-8"))
    try:
        with quiet_retries():
            model = captioner_from_backbone(backbone, **settings["config"])
    except OSError as error:
        raise OSError(
            f"grit-mini needs {backbone} (88 MB) from the Hub once. Connect to the network, or give a --model folder. "
            f"({first_line(error)})"
        ) from error
    logger.info("Joining grit-mini with its backbone %s. This happens once.", backbone)
    pretrained = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(BACKBONE_PREFIX)}
    model.load_state_dict(pretrained | load_file(bundle / WEIGHTS))
    model.generation_config = GenerationConfig(**settings["generation_config"])
    processor = GritProcessor(GritImageProcessor(size=settings["image_size"]), GritTokenizer(settings["vocabulary"]))
    with new_folder(folder) as scratch:
        model.save_pretrained(scratch)
        processor.save_pretrained(scratch)
        shutil.copyfile(bundle / CARD, scratch / CARD)


def split(folder: str | os.PathLike[str], bundle: Path = BUNDLE) -> None:
    """The reverse of `join`, for a model trained on a frozen backbone. The weights are stored in fp16."""
    model, processor = load_captioner(os.fspath(folder), device="cpu")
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
