"""The commits of the towers that our models were trained on, so that a change on the Hub can't change a caption.

They go by a repository's name and not by a field of the config, so they also hold for a model that was fine-tuned from
ours, and for the recipes that make ours.
"""

REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}


def revision_of(repository: str) -> str:
    return REVISIONS.get(repository, "main")
