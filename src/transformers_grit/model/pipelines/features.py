"""The `image-feature-extraction` pipeline for GRIT. Transformers' own can't batch mixed sizes."""

from typing import Any

from torch import Tensor

from ..pictures.downloads import TIMEOUT_SECONDS
from .base import GritPipeline, without_dropout
from .inputs import prepare


class GritFeaturePipeline(GritPipeline):
    """Returns (1, features, width) for a picture, or with `pool=True` (1, width): lists, unless `return_tensors`."""

    _load_image_processor = True

    def __init__(self, model: Any, **kwargs: Any) -> None:
        kwargs.pop("tokenizer", None)  # `pipeline` makes an empty one, as GRIT's config has a tokenizer class
        super().__init__(model, **kwargs)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown := options.keys() - {"timeout", "pool", "return_tensors"}:
            raise ValueError(f"The feature pipeline has no option {', '.join(sorted(unknown))}.")
        timeout = options.pop("timeout", None)
        return {} if timeout is None else {"timeout": timeout}, {}, options

    def preprocess(self, item: Any, timeout: float = TIMEOUT_SECONDS) -> dict[str, Any]:
        return prepare(item, self.image_processor, timeout)[0]

    def _forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        with without_dropout(self.model):
            return dict(self.model(batch["pixel_values"], batch["pixel_mask"], output_regions=False))

    def postprocess(self, outputs: dict[str, Tensor], pool: bool = False, return_tensors: bool = False) -> Any:
        features = outputs["pooler_output"] if pool else outputs["last_hidden_state"][:, outputs["attention_mask"][0]]
        return features if return_tensors else features.tolist()
