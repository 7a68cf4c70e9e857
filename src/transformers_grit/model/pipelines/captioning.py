"""The `image-to-text` pipeline. Transformers 5 has none, and its successor refuses a picture without a prompt."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..names.named_things import confidence_signs, locate, tags
from ..names.words import TokenEvidence, describe_words, pixel_corners, token_evidence
from ..pictures.downloads import TIMEOUT_SECONDS
from ..pictures.drawing import draw_words, preview_of
from ..search.likelihood import log_probabilities
from ..search.mentions import require_known_stand_in
from ..search.shaping import SHAPING_OPTIONS, Shaping
from ..search.steering import Steering
from .base import GritPipeline, Results, without_dropout
from .endpoint import answer_together, read_request
from .inputs import encode_prefix, mentions_of, prefix_of, prepare

DEFAULT_TAGS = 5


class GritCaptioningPipeline(GritPipeline):
    """Captions pictures. It has no generation defaults of its own: the model's generation config decides."""

    _load_processor = True

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if kwargs.get("processor") is None:
            raise ValueError("The pipeline needs the model's processor: pass processor=.")
        super().__init__(model, **kwargs)
        self.steering = Steering(self.model, self.processor.tokenizer)

    def __call__(self, inputs: Any = None, *, images: Any = None, **options: Any) -> Any:
        """Return `[{"generated_text": ...}]` for a picture, a list of those for a list, or else an iterator.

        Args:
            inputs: A path, URL, PIL image, array or data set row; or a list, data set or iterable of them.
            images: Another name for `inputs`.
            options: `batch_size`, `num_workers`, `timeout` (seconds for a URL), `text` or `prompt` (the start of the
                caption; for a list of pictures also a list), `output_scores` (adds `"score"`), `output_words` (adds
                `"words"`, each with its probability and box), `draw` (adds those and an `"image"` of them), and the
                options of `generate`, directly or in `generate_kwargs`. A model with names also takes `output_tags`
                (adds that many `"tags"`, each with its label and score) and `output_confidence` (adds
                `"confidence"`, in 0..1). The fields of `Shaping` shape the text, and `output_things` adds the
                `"things"` that it names. All may be given to `pipeline` too.
        """
        inputs = self.pictures(inputs, images)
        for name in ("text", "prompt"):
            if isinstance(options.get(name), list | tuple):
                prefixes = options.pop(name)
                if not isinstance(inputs, list) or len(inputs) != len(prefixes):
                    raise ValueError(f"A list of {len(prefixes)} prefixes needs a list of as many pictures.")
                inputs = [{"images": item, "text": text} for item, text in zip(inputs, prefixes, strict=True)]
        return super().__call__(inputs, **options)

    def answer(self, request: Any) -> Results:
        """Answer a stranger's `{"inputs": ..., "parameters": {...}}`. Unlike a call, it opens no path or URL."""
        return answer_together(self, [read_request(request, self.processor.image_processor)])[0]

    @torch.no_grad()
    def log_probability(self, image: Any, captions: str | Sequence[str]) -> float | list[float]:
        """The natural logarithm of the probability that the model gives a caption for a picture, or each of several.

        A word outside the vocabulary counts as `<unk>`.
        """
        texts = [captions] if isinstance(captions, str) else list(captions)
        if wrong := [text for text in texts if not isinstance(text, str)]:
            raise ValueError(f"A caption must be a string, not {wrong[0]!r}.")
        inputs, _ = prepare(image, self.processor.image_processor, TIMEOUT_SECONDS)
        with without_dropout(self.model):
            features = self.model.get_visual_features(inputs["pixel_values"], inputs["pixel_mask"])
            values = log_probabilities(self.model, self.processor.tokenizer, features, texts, [0] * len(texts))
        return values[0] if isinstance(captions, str) else values

    def _sanitize_parameters(
        self,
        text: str | None = None,
        prompt: str | None = None,
        timeout: float | None = None,
        draw: bool | None = None,
        generate_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        generate_kwargs = generate_kwargs or {}
        if twice := sorted(options.keys() & generate_kwargs.keys()):
            raise ValueError(f"{', '.join(twice)} is given both directly and in generate_kwargs.")
        if text is not None and prompt is not None:
            raise ValueError("text and prompt are two names for the prefix; give one.")
        self._check_outputs(options.get("output_tags"), options.get("output_confidence"))
        for mention in Shaping.of(options | generate_kwargs).mention:  # so that a wrong one is reported at once
            require_known_stand_in(mention, self.processor.tokenizer)
        reading = {"prefix": prompt if text is None else text, "timeout": timeout, "draw": draw}
        reading = {name: value for name, value in reading.items() if value is not None}
        if "prefix" in reading:
            self._encode(reading["prefix"])  # so that a wrong one is reported before any picture is read
        return reading, options | generate_kwargs, {}

    def _check_outputs(self, output_tags: Any, output_confidence: Any) -> None:
        if output_tags is not None and (not isinstance(output_tags, int) or output_tags < 0):
            raise ValueError(f"output_tags is the number of tags, not {output_tags!r}.")
        if output_tags and not self.model.config.num_names:
            raise ValueError("Tags need a model with names, such as grit-small.")
        if output_confidence and not self.model.config.confidence_head:
            raise ValueError("A confidence needs a model that was calibrated for it, such as grit-small.")

    def _encode(self, prefix: Any) -> list[int]:
        return encode_prefix(self.processor.tokenizer, prefix)

    def preprocess(
        self, item: Any, prefix: str = "", timeout: float = TIMEOUT_SECONDS, draw: bool = False
    ) -> dict[str, Any]:
        inputs, picture = prepare(item, self.processor.image_processor, timeout)
        own_prefix = prefix_of(item)
        if draw:
            inputs["previews"] = [preview_of(picture)]
        return inputs | {"prefixes": [prefix if own_prefix is None else own_prefix], "mentions": [mentions_of(item)]}

    def _forward(
        self,
        batch: dict[str, Any],
        output_scores: bool = False,
        output_words: bool = False,
        output_tags: int = 0,
        output_confidence: bool = False,
        output_things: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        shaping = Shaping.of(options)
        options = {name: value for name, value in options.items() if name not in SHAPING_OPTIONS}
        prefixes = [torch.tensor(self._encode(text), dtype=torch.long) for text in batch["prefixes"]]
        prefix_lengths = torch.tensor([len(prefix) for prefix in prefixes], device=self.device)
        if prefix_lengths.any():
            options["input_ids"] = pad_sequence(prefixes, batch_first=True).to(self.device)
            options["attention_mask"] = torch.arange(max(map(len, prefixes))).to(self.device) < prefix_lengths[:, None]
        options |= {"return_dict_in_generate": True, "output_scores": False}  # there it means each step's scores

        pixels = batch["pixel_values"], batch["pixel_mask"]
        with without_dropout(self.model):
            if output_words := output_words or "previews" in batch:
                detects = self.model.config.uses_regions or self.model.config.word_locator
                extracted, detections = self.model.extractor.features_and_detections(*pixels, detects)
                features = self.model.get_visual_features(extracted_features=extracted)
            else:
                features = self.model.get_visual_features(*pixels)
            editors = [
                self.steering.editor(features, row, shaping.mentioning(own), prefix, output_things)
                for row, (prefix, own) in enumerate(zip(batch["prefixes"], batch["mentions"], strict=True))
            ]
            features, sequences, scores = self.steering.generate(features, shaping, editors, **options)
            by_picture = (len(prefixes), -1)
            outputs: dict[str, Any] = {"sequences": sequences.unflatten(0, by_picture), "editors": editors}
            if any(editor.needs_nouns for editor in editors):
                outputs["noun_ends"] = self.steering.noun_ends(features, sequences).unflatten(0, by_picture)
            if output_scores:
                if scores is None:  # transformers' search keeps no such sum, and a length's rewards are in ours
                    scores = self._new_log_probs(features, sequences, prefix_lengths).nansum(1)
                outputs["scores"] = scores.unflatten(0, by_picture)
            if (emotion_logits := self.model.get_emotion_logits(features)) is not None:
                outputs["emotion"] = emotion_logits.argmax(-1)
            if output_words:
                outputs |= self._word_evidence(features, detections, outputs["sequences"])
                outputs |= {name: batch[name] for name in ("sizes", "previews") if name in batch}
            if output_tags:
                count = DEFAULT_TAGS if output_tags is True else output_tags
                tokenizer = self.processor.tokenizer
                assert features.image_embeddings is not None
                outputs["tags"] = [tags(self.model, tokenizer, image, count) for image in features.image_embeddings]
            if output_confidence or shaping.min_confidence is not None:
                outputs["confidence"] = self._confidence(features, sequences, prefix_lengths).unflatten(0, by_picture)
        return outputs

    def _word_evidence(self, features: Any, detections: Any, sequences: Tensor) -> dict[str, Tensor]:
        """`sequences` is (pictures, captions, tokens), and so are the first axes of the log-probabilities."""
        evidence = token_evidence(self.model, features, sequences.flatten(0, 1))._asdict()
        outputs = {name: part.unflatten(0, sequences.shape[:2]) for name, part in evidence.items() if part is not None}
        if self.model.word_locator is not None:
            regions = [
                locate(self.model, self.processor.tokenizer, caption[1:], image, detections._make(found))
                for captions, image, *found in zip(sequences, features.image_embeddings, *detections, strict=True)
                for caption in captions
            ]
            outputs["attention"] = torch.stack(regions).unflatten(0, sequences.shape[:2])
        return outputs | ({"boxes": detections.boxes} if "attention" in outputs else {})

    def _confidence(self, features: Any, sequences: Tensor, prefix_lengths: Tensor) -> Tensor:
        """From a model that was not calibrated, it is the geometric mean of the tokens' probabilities."""
        if self.model.confidence_head is None:
            return self._new_log_probs(features, sequences, prefix_lengths).nanmean(1).exp()
        signs = confidence_signs(self.model, self.processor.tokenizer, features, sequences)
        return self.model.confidence_head(*signs).flatten()

    def _new_log_probs(self, features: Any, sequences: Tensor, prefix_lengths: Tensor) -> Tensor:
        """Of each caption's tokens from after its prefix up to and including `<eos>`. The others are NaN."""
        targets, log_probs = sequences[:, 1:], token_evidence(self.model, features, sequences).log_probs
        starts = prefix_lengths.repeat_interleave(len(sequences) // len(prefix_lengths))
        is_new = torch.arange(targets.shape[1], device=targets.device) >= starts[:, None]
        is_end = targets == self.model.config.eos_token_id
        is_padding = torch.where(is_end, is_end.cumsum(1) > 1, targets == self.model.config.pad_token_id)
        return log_probs.masked_fill(~is_new | is_padding, torch.nan)

    def postprocess(self, outputs: dict[str, Any]) -> Results:
        """The captions of one picture, from outputs of one row."""
        texts = self.processor.tokenizer.batch_decode(outputs["sequences"][0], skip_special_tokens=True)
        captions: Results = [{"generated_text": text.strip()} for text in texts]
        for index, caption in enumerate(captions):
            if "scores" in outputs:
                caption["score"] = outputs["scores"][0, index].item()
            if "confidence" in outputs:
                caption["confidence"] = outputs["confidence"][0, index].item()
            if "tags" in outputs:
                caption["tags"] = outputs["tags"][0]
            if "emotion" in outputs:
                caption["emotion"] = self.model.config.emotions[int(outputs["emotion"][0])]
            if "log_probs" in outputs:
                caption["words"] = self._words(outputs, index)
            noun_ends = outputs["noun_ends"][0, index].tolist() if "noun_ends" in outputs else []
            token_ids = outputs["sequences"][0, index].tolist()
            outputs["editors"][0].edit(caption, self.processor.tokenizer, token_ids, noun_ends)
            if "previews" in outputs:
                caption["image"] = draw_words(outputs["previews"][0], caption["words"], outputs["sizes"][0][::-1])
        return captions

    def _words(self, outputs: dict[str, Any], index: int) -> list[dict[str, Any]]:
        [(height, width)] = outputs["sizes"]
        attention, corners = None, None
        if "boxes" in outputs:
            attention, corners = outputs["attention"][0, index], pixel_corners(outputs["boxes"][0], width, height)
        evidence = TokenEvidence(outputs["log_probs"][0, index], attention)
        return describe_words(self.processor.tokenizer, outputs["sequences"][0, index], evidence, corners)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write a model folder. Transformers' own method leaves the processor out."""
        self.processor.save_pretrained(save_directory, **kwargs)
        self.model.save_pretrained(save_directory, **kwargs)
