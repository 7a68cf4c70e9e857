"""Captions photos with the ONNX files beside this script.

pip install numpy onnxruntime pillow tokenizers
python caption.py PHOTO ...
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from ..model.pictures.reading import read_picture
from ..model.pictures.sizes import output_size


def _run(session: Any, tensors: dict[str, Any]) -> dict[str, Any]:
    results = session.run(None, {each.name: tensors[each.name] for each in session.get_inputs()})
    return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}


class Captioner:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.settings = json.loads(Path(folder, "settings.json").read_bytes())
        self.tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the two sessions share the cores
        self.encoder, self.decoder = (
            onnxruntime.InferenceSession(Path(folder, name), options) for name in ("encoder.onnx", "decoder.onnx")
        )

    def read(self, photo: Any) -> np.ndarray:
        """A path, bytes or a PIL image -> the encoder's pixels (height, width, 3)"""
        image = read_picture(photo, use_colour_profiles=self.settings["use_colour_profiles"]).image
        if size := self.settings["size"]:
            image = image.resize(output_size(image.height, image.width, size)[::-1], self.settings["resample"])
        return np.asarray(image)

    def search(self, pictures: Sequence[np.ndarray]) -> dict[str, Any]:
        """The last state of the search for pictures of one size."""
        state = _run(self.encoder, {"pixels": np.stack(pictures)})
        while not np.all(state.get("done", False)):
            state |= {name.removeprefix("next_"): value for name, value in _run(self.decoder, state).items()}
        return state

    def __call__(self, pictures: Sequence[np.ndarray]) -> list[dict[str, Any]]:
        """Each picture's `caption` and `score`, and its `emotion` if the model predicts one."""
        state, rows = self.search(pictures), []
        for index, (tokens, score) in enumerate(zip(state["tokens"][:, 0], state["scores"][:, 0], strict=True)):
            rows.append({"caption": self.tokenizer.decode(tokens.tolist()).strip(), "score": float(score)})
            if "emotion" in state:
                rows[-1]["emotion"] = self.settings["emotions"][state["emotion"][index]]
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Print each photo's caption.")
    parser.add_argument("photos", nargs="+", metavar="PHOTO")
    photos, failures, captioner = parser.parse_args().photos, 0, Captioner()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for photo in photos:
        try:
            [row] = captioner([captioner.read(photo)])
        except (OSError, ValueError) as error:
            failures += 1
            print(f"{photo}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
            continue
        cells = [row[key] for key in ("caption", "emotion") if key in row]
        print(*[photo] * (len(photos) > 1), *cells, sep="\t", flush=True)
    if failures:
        sys.exit(f"{failures} of {len(photos)} inputs failed.")


if __name__ == "__main__":
    main()
