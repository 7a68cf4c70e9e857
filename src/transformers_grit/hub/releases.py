"""What the authors publish, and where."""

from typing import NamedTuple

REPOSITORY = "https://github.com/quangvnai/grit"
VOCABULARY_URL = (
    "https://raw.githubusercontent.com/quangvnai/grit/4664d69fc0b01a5459cfae73f1fd68045ce1a6ea/data/vocab.json"
)
VOCABULARY_SHA256 = "8f348e7ea4a762bae0cff28f3c8157453910ebea0fa6c8e0172e58f2765580c0"
LABEL_MAP_PAGE = f"{REPOSITORY}/issues/37"
TERMS = (
    f"These weights are the work of GRIT's authors, Nguyen, Suganuma and Okatani ({REPOSITORY}). "
    "The authors state no licence for them."
)


class Release(NamedTuple):
    drive_id: str
    is_detector: bool

    @property
    def url(self) -> str:
        return f"https://drive.google.com/uc?id={self.drive_id}"

    @property
    def folder_bytes(self) -> int:
        """The size of its model folder, rounded up."""
        return 490_000_000 if self.is_detector else 610_000_000


RELEASES = {
    "grit-coco": Release("1jgEqNFuKcKg_RcG4Nq8bhWvCgzi6bjuD", is_detector=False),
    "grit-coco-vg": Release("12tsI3Meka2mNLON-tWTnVJnUzUOa-foW", is_detector=False),
    "grit-detector": Release("1xERJN3CvQcUcwgRZd31CUsnep_xnELcs", is_detector=True),
    "grit-detector-vg": Release("1ZWPovkK5YhxtyCaVULCTNoPu8Jd-MKGh", is_detector=True),
}
