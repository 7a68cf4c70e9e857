"""Writes an exported model's folder, and checks it."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from tokenizers import Regex, Tokenizer, decoders

from ..bundled.models import SAMPLE_PHOTO
from ..files import new_folder, require_unused
from ..hub.model_card import CARD
from ..model import pictures
from ..model.cpu.inference import fragile_layers
from ..model.pipelines.captioning import GritCaptioningPipeline
from ..model.pipelines.shaped_text import SPACE_BEFORE_CLITIC
from . import caption
from .graphs import search_options
from .int8 import quantize_backbone
from .tracing import trace

logger = logging.getLogger(__name__)

READER_PACKAGE = "grit_pictures"
# How far an exported caption's score may be from the package's. In int8 the search may take another path.
FP32_TOLERANCE = 0.01
INT8_TOLERANCE = 3.0


def _write_script(folder: Path) -> None:
    """`caption.py` reads pictures with a copy of the package's own files."""
    unused = shutil.ignore_patterns("__pycache__", "drawing.py")
    shutil.copytree(Path(pictures.__file__).parent, folder / READER_PACKAGE, ignore=unused)
    script = Path(caption.__file__).read_text(encoding="utf-8")
    script = script.replace("from ..model.pictures.", f"from {READER_PACKAGE}.")
    (folder / "caption.py").write_text(script, encoding="utf-8")


def _write_tokenizer(folder: Path, tokenizer: Any) -> None:
    """It writes "fox's" for "fox 's", as the pipeline does."""
    own = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    if own.decoder is not None:
        own.decoder = decoders.Sequence(
            [own.decoder, decoders.Fuse(), decoders.Replace(Regex(SPACE_BEFORE_CLITIC), "")]
        )
    own.save(str(folder / "tokenizer.json"))


def _write_settings(folder: Path, model: Any, image_processor: Any) -> None:
    settings = {
        "size": image_processor.size if image_processor.do_resize else None,
        "resample": image_processor.resample,
        "use_colour_profiles": image_processor.use_colour_profiles,
        "emotions": model.config.emotions,
    }
    (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def _check(folder: Path, expected: dict[str, Any], int8: bool) -> str:
    """The graphs were traced with another batch size and, where they take any, with another picture size."""
    captioner = caption.Captioner(folder)
    picture = captioner.read(SAMPLE_PHOTO)
    for found in captioner([picture]) + captioner([picture] * 3):
        is_close = abs(found["score"] - expected["score"]) <= (INT8_TOLERANCE if int8 else FP32_TOLERANCE)
        if not is_close or not (int8 or found["caption"] == expected["generated_text"]):
            raise ValueError(
                f"The export is wrong, and was not kept. It captions the sample photo as {found['caption']!r} (score "
                f"{found['score']:.2f}), and the model as {expected['generated_text']!r} ({expected['score']:.2f})."
            )
    return found["caption"]


def export(model: Any, processor: Any, output: Path, int8: bool = False, **search: Any) -> str:
    """Write the new folder `output` from an fp32 captioner on the CPU, and return its caption of the sample photo.

    `search` holds options of `generate`, such as `num_beams`.
    """
    require_unused(output)
    options = search_options(model, **search)
    pipeline = GritCaptioningPipeline(model, processor=processor, device="cpu")
    expected = pipeline(SAMPLE_PHOTO, output_scores=True, num_return_sequences=1, **search)[0]
    with new_folder(output) as folder:
        logger.info("Tracing the model. This can take some minutes.")
        graphs = trace(model, processor.image_processor, options)
        if int8:
            quantize_backbone(graphs["encoder"], fragile_layers(model))
        for name, graph in graphs.items():
            ClearMetadataAndDocStringPass()(graph)  # it holds stack traces, with this machine's paths
            ir.save(graph, folder / f"{name}.onnx", external_data=f"{name}.onnx.data")
        _write_tokenizer(folder, processor.tokenizer)
        _write_settings(folder, model, processor.image_processor)
        _write_script(folder)
        if model.name_or_path and (card := Path(model.name_or_path, CARD)).is_file():  # it has the licence
            shutil.copyfile(card, folder / "MODEL_CARD.md")
        return _check(folder, expected, int8)
