"""How likely a caption is to be right."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .name_network import GritNameNetwork

# What a picture with nothing to caption looks like to the image-text model.
NOT_PHOTOS = (
    *("a blank image", "a plain white image", "a completely black image", "a solid color background"),
    *("a color gradient", "random noise", "tv static", "an abstract pattern", "a blurry image"),
    *("a screenshot of text", "a page of text", "a screenshot of source code", "a screenshot of a spreadsheet"),
)
NUM_SIGNS = 4


class GritConfidenceHead(nn.Module):
    """P(the picture is a photo of something) P(the caption is right, if it is), each by logistic regression.

    The weights are buffers, as they are fitted to validation photos once, and captions don't train them.
    """

    not_photos: Tensor  # (texts, channels): the embeddings of `NOT_PHOTOS`
    photo_weights: Tensor
    caption_weights: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("not_photos", torch.empty(len(NOT_PHOTOS), channels))
        self.register_buffer("photo_weights", torch.empty(3))
        self.register_buffer("caption_weights", torch.empty(NUM_SIGNS + 1))

    def signs(self, names: GritNameNetwork, image: Tensor, log_probs: Tensor, named: Tensor) -> tuple[Tensor, Tensor]:
        """What each of the two regressions reads of one caption.

        Args:
            image: (channels,) the embedding of its image.
            log_probs: Of its tokens.
            named: The indices of the names that it contains.
        """
        logits = names.match(image)
        best, used = logits.max(), logits[named] if len(named) else logits.median()[None]
        of_photo = torch.stack([best, names.match(image, self.not_photos).max()])
        return of_photo, torch.stack([log_probs.mean(), best, used.max(), used.mean()])

    def forward(self, of_photo: Tensor, of_caption: Tensor) -> Tensor:
        is_photo = F.pad(of_photo, (0, 1), value=1) @ self.photo_weights.float()
        is_right = F.pad(of_caption, (0, 1), value=1) @ self.caption_weights.float()
        return is_photo.sigmoid() * is_right.sigmoid()
