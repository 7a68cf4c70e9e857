"""What self-critical training pays a caption."""

from collections.abc import Callable, Iterable, Sequence

from ..metrics import CiderD, ptb_tokenize
from ..metrics.unspaced import character_tokens, has_unspaced

END = "<eos>"
Reward = Callable[[list[str], list[bool], list[list[str]]], list[float]]


class CiderReward:
    """CIDEr-D with the training captions' document frequencies.

    With `reward_eos`, the end of a caption counts as a word. Without it, as in the paper, a model gains by stopping
    in mid-phrase.
    """

    def __init__(self, corpus: Iterable[Sequence[str]], reward_eos: bool) -> None:
        self.reward_eos = reward_eos
        self.scorer = CiderD.from_references([self._words(caption) for caption in captions] for captions in corpus)

    def __call__(self, captions: list[str], finished: list[bool], references: list[list[str]]) -> list[float]:
        """Each image has equally many consecutive `captions`, and one list of `references`."""
        prepared = [self.scorer.prepare([self._words(text) for text in texts]) for texts in references]
        per_image = len(captions) // len(references)
        candidates = [self._words(*sample) for sample in zip(captions, finished, strict=True)]
        return self.scorer.score(candidates, [item for item in prepared for _ in range(per_image)])

    def _words(self, caption: str, finished: bool = True) -> list[str]:
        tokenize = character_tokens if has_unspaced(caption) else ptb_tokenize
        return tokenize(caption) + ([END] if finished and self.reward_eos else [])


class RewardBySource:
    """Rewards each image with its own source's frequencies, as it would be scored.

    With shared ones, the stock phrases of a small source look rare, and are overpaid. An image is known by its
    references: it counts as the last source's that has them, or else as the first's.
    """

    def __init__(self, sources: Iterable[Iterable[Sequence[str]]], reward_eos: bool) -> None:
        self.rewards: list[CiderReward] = []
        self.source_of: dict[tuple[str, ...], int] = {}
        for number, source in enumerate(sources):
            images = list(map(tuple, source))
            self.rewards.append(CiderReward(images, reward_eos))
            self.source_of |= dict.fromkeys(images, number)

    def __call__(self, captions: list[str], finished: list[bool], references: list[list[str]]) -> list[float]:
        per_image, paid = len(captions) // len(references), []
        for image, texts in enumerate(references):
            own = slice(image * per_image, (image + 1) * per_image)
            paid += self.rewards[self.source_of.get(tuple(texts), 0)](captions[own], finished[own], [texts])
        return paid
