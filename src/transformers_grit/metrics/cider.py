"""CIDEr-D (Vedantam et al., 2015), equal to pycocoevalcap's, which is too slow to serve as a training reward."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..files import new_file
from .ngrams import MAX_ORDER, Ngrams, count_distinct, find, find_sorted, flatten, keys_within

_LENGTH_SIGMA = 6.0
_SCALE = 10.0
IMAGES_AT_ONCE = 5000  # bounds the memory that counting takes
_FILE_FORMAT = "cider-d-frequencies"
_FILE_VERSION = "1"


@dataclass(frozen=True, eq=False)
class PreparedReferences:
    """One image's references, as `CiderD.prepare` returns them. Valid only with the same document frequencies."""

    _hashes: np.ndarray
    _counts: np.ndarray
    _lengths: np.ndarray  # of the reference that holds the n-gram
    _weights: np.ndarray  # the n-gram's share of the score, before clipping and the candidate's norm


class CiderD:
    """Scores tokenised captions with fixed document frequencies. Build one with `from_references` or `load`."""

    def __init__(self, hashes: np.ndarray, frequencies: np.ndarray, image_count: int) -> None:
        self._hashes = hashes
        self._frequencies = frequencies
        self._image_count = image_count

    @classmethod
    def from_references(cls, corpus: Iterable[Sequence[Sequence[str]]]) -> "CiderD":
        """Counts the images in which each n-gram occurs. An item of `corpus` is one image's tokenised references."""
        items, image_count, parts = iter(corpus), 0, []
        while chunk := list(islice(items, IMAGES_AT_ONCE)):
            sentences, images = flatten(chunk)
            parts.append(_hashes_once_an_image(Ngrams.count(sentences), images))
            image_count += len(chunk)
        if not image_count:
            raise ValueError("CIDEr-D needs the references of at least one image to count document frequencies")
        return cls._from_hashes(np.concatenate(parts), image_count)

    @classmethod
    def _from_hashes(cls, hashes: np.ndarray, image_count: int) -> "CiderD":
        distinct, frequencies = np.unique(hashes, return_counts=True)
        shared = frequencies > 1  # an n-gram seen once weighs the same as one never seen
        return cls(distinct[shared], frequencies[shared].astype(np.uint32), image_count)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the document frequencies as a safetensors file."""
        metadata = {"format": _FILE_FORMAT, "version": _FILE_VERSION, "images": str(self._image_count)}
        with new_file(path) as file:
            file.write_bytes(save({"hashes": self._hashes, "frequencies": self._frequencies}, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "CiderD":
        """Reads a file that `save` wrote."""
        not_ours = f"{path} is not a file of CIDEr-D document frequencies"
        if not Path(path).is_file():
            raise FileNotFoundError(not_ours)
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != _FILE_FORMAT:
                    raise ValueError(not_ours)
                if metadata.get("version") != _FILE_VERSION:
                    raise ValueError(f"{path} has format version {metadata.get('version')}: upgrade transformers-grit")
                return cls(file.get_tensor("hashes"), file.get_tensor("frequencies"), int(metadata["images"]))
        except SafetensorError as error:
            raise ValueError(f"{not_ours}: {error}") from error

    def prepare(self, references: Sequence[Sequence[str]]) -> PreparedReferences:
        """Does the part of the scoring that depends only on one image's tokenised references."""
        if not len(references):
            raise ValueError("CIDEr-D needs at least one reference for each image")
        return self._prepare(Ngrams.count(references), np.zeros(len(references), dtype=np.intp))

    def score(self, candidates: Sequence[Sequence[str]], references: Sequence[PreparedReferences]) -> list[float]:
        """The score of each tokenised candidate against the prepared item at the same position."""
        if len(candidates) != len(references):
            raise ValueError(f"got {len(candidates)} candidates but {len(references)} sets of references")
        if not len(candidates):
            return []
        joined = PreparedReferences(
            np.concatenate([item._hashes for item in references]),
            np.concatenate([item._counts for item in references]),
            np.concatenate([item._lengths for item in references]),
            np.concatenate([item._weights for item in references]),
        )
        rows = np.repeat(np.arange(len(references)), [len(item._hashes) for item in references])
        return self._score(Ngrams.count(candidates), joined, rows).tolist()

    def _normalised_idf(self, ngrams: Ngrams) -> np.ndarray:
        """Each n-gram's inverse document frequency, over the norm of its sentence's tf-idf vector of that order."""
        frequencies = np.ones(len(ngrams.hashes))
        found, positions = find_sorted(self._hashes, ngrams.hashes)
        frequencies[found] = self._frequencies[positions]
        idf = np.log(self._image_count / frequencies)
        norms = np.sqrt(ngrams.sum_by_order((ngrams.counts * idf) ** 2))
        return idf / np.where(norms > 0, norms, math.inf)[ngrams.sentences, ngrams.orders]

    def _prepare(self, references: Ngrams, images: np.ndarray) -> PreparedReferences:
        share = _SCALE / MAX_ORDER / np.bincount(images)[images]
        return PreparedReferences(
            references.hashes,
            references.counts.astype(np.int32),
            references.lengths[references.sentences].astype(np.int32),
            references.counts * self._normalised_idf(references) * share[references.sentences],
        )

    def _score(self, candidates: Ngrams, references: PreparedReferences, rows: np.ndarray) -> np.ndarray:
        theirs, ours = find(
            keys_within(candidates.sentences, candidates.hashes), keys_within(rows, references._hashes)
        )
        rows = rows[theirs]
        clipped = np.minimum(candidates.counts[ours], references._counts[theirs])
        gap = candidates.lengths[rows] - references._lengths[theirs]
        penalty = np.exp(-(gap**2) / (2 * _LENGTH_SIGMA**2))
        terms = clipped * self._normalised_idf(candidates)[ours] * references._weights[theirs] * penalty
        return np.bincount(rows, terms, len(candidates.lengths)).astype(float)


def _hashes_once_an_image(references: Ngrams, images: np.ndarray) -> np.ndarray:
    kept, _ = count_distinct(keys_within(images[references.sentences], references.hashes))
    return references.hashes[kept]


def cider_rows(candidates: Ngrams, references: Ngrams, images: np.ndarray, scorer: CiderD | None) -> np.ndarray:
    """One score an image. Without a scorer, the document frequencies are those of these references."""
    if scorer is None:
        scorer = CiderD._from_hashes(_hashes_once_an_image(references, images), len(candidates.lengths))
    return scorer._score(candidates, scorer._prepare(references, images), images[references.sentences])
