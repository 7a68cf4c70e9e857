"""The `object-detection` pipeline for GRIT. Transformers' own can't batch mixed sizes, and knows no attributes."""

from typing import Any

import torch
from torch import Tensor

from ..names.words import CORNERS
from ..pictures.downloads import TIMEOUT_SECONDS
from .base import GritPipeline, Results, without_dropout
from .inputs import prepare

MAX_ATTRIBUTES = 3


class GritDetectionPipeline(GritPipeline):
    """Returns `[{"score", "label", "box"}]` for a picture, best first, with `"attributes"` if the model has any.

    Its options are `threshold`, `attribute_threshold`, `top_k`, `batch_size`, `num_workers` and `timeout`.
    """

    _load_image_processor = True

    def __init__(self, model: Any, **kwargs: Any) -> None:
        kwargs.pop("tokenizer", None)  # `pipeline` makes an empty one, as GRIT's config has a tokenizer class
        super().__init__(model, **kwargs)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown := options.keys() - {"timeout", "threshold", "attribute_threshold", "top_k"}:
            raise ValueError(f"The detection pipeline has no option {', '.join(sorted(unknown))}.")
        timeout = options.pop("timeout", None)
        return {} if timeout is None else {"timeout": timeout}, {}, options

    def preprocess(self, item: Any, timeout: float = TIMEOUT_SECONDS) -> dict[str, Any]:
        return prepare(item, self.image_processor, timeout)[0]

    def _forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        with without_dropout(self.model):
            return {**self.model(batch["pixel_values"], batch["pixel_mask"]), "sizes": torch.tensor(batch["sizes"])}

    def postprocess(self, outputs: dict[str, Tensor], attribute_threshold: float = 0.5, **options: Any) -> Results:
        config = self.model.config
        [found] = self.image_processor.post_process_object_detection(outputs, target_sizes=outputs["sizes"], **options)
        results = [
            {"score": score, "label": config.id2label[label], "box": dict(zip(CORNERS, map(round, box), strict=True))}
            for score, label, box in zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True)
        ]
        for result, probabilities in zip(results, found.get("attributes", ()), strict=False):
            likeliest = probabilities.argsort(descending=True)[:MAX_ATTRIBUTES].tolist()
            result["attributes"] = [config.attributes[i] for i in likeliest if probabilities[i] > attribute_threshold]
        return results
