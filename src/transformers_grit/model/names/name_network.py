"""Names: a third kind of feature, from which the caption generator can copy a word that training never showed it.

It is not in the paper. An image-text model (SigLIP) embeds the photo and, beforehand, thousands of names. The names
that fit best are attended to, as in EVCap (Li et al., 2024), and pointed at, as in Neural Baby Talk (Lu et al., 2018).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..configuration_grit import GritConfig
from ..network.fusion import GritVisualFeatures

NO_TOKEN = -1
NO_LEAD = -1
# A copied name enters the generator at about the size of a word's embedding.
COPY_SCALE = 0.5


class GritNameNetwork(nn.Module):
    """An image's embedding (batch, channels) -> the features of its best names, and of its lead.

    The lead is a name that the caption should contain. Captions rarely use so exact a word as "ladybird", so a
    generator left to itself would write "bird". It is therefore trained with leads taken from its captions, and is
    given the best name as the lead when that fits clearly better than every name that it has learned to write, or
    is all but certain, or is a user's own.
    """

    embeddings: Tensor  # (names, channels), of unit length
    centre: Tensor  # (channels,): what all names' embeddings share
    scale_and_bias: Tensor  # turn a cosine into the image-text model's logit
    token_ids: Tensor  # (names,), or NO_TOKEN for a name that the vocabulary lacks
    is_familiar: Tensor  # (names,): whether the training captions use it often

    def __init__(self, config: GritConfig, channels: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("embeddings", torch.empty(config.num_names, channels))
        self.register_buffer("centre", torch.empty(channels))
        self.register_buffer("scale_and_bias", torch.empty(2))
        self.register_buffer("token_ids", torch.empty(config.num_names, dtype=torch.long))
        self.register_buffer("is_familiar", torch.empty(config.num_names, dtype=torch.bool))
        self.text_proj = nn.Linear(channels, config.hidden_size)
        self.score_proj = nn.Linear(2, config.hidden_size)
        self.lead_mark = nn.Parameter(torch.empty(config.hidden_size))
        self.norm = nn.LayerNorm(config.hidden_size)
        self.pointer = nn.Linear(config.hidden_size, config.hidden_size)

    def match(self, image_embeddings: Tensor, text_embeddings: Tensor | None = None) -> Tensor:
        """(..., channels) -> the logit of each name, or of each of other texts."""
        texts = self.embeddings if text_embeddings is None else text_embeddings
        scale, bias = self.scale_and_bias.float()
        with torch.autocast(image_embeddings.device.type, enabled=False):  # the scale is over a hundred
            return F.normalize(image_embeddings.float(), dim=-1) @ texts.float().T * scale + bias

    def forward(self, features: GritVisualFeatures, image_embeddings: Tensor) -> GritVisualFeatures:
        logits = self.match(image_embeddings)
        scores, best = logits.topk(self.config.names_per_image)
        # How well a name fits, and how far it is behind the best one, both brought to about unit size.
        fit = torch.stack([scores / 4 + 1, (scores - scores[:, :1]) / 2], dim=-1).to(self.lead_mark.dtype)
        names = self.norm(self._read(best) + self.score_proj(fit))
        features = features._replace(names=names, name_ids=self.token_ids[best], image_embeddings=image_embeddings)
        return self.led_by(features, self.choose_leads(logits))

    def choose_leads(self, logits: Tensor) -> Tensor:
        """(batch, names) -> (batch,) indices of names, or NO_LEAD"""
        score, best = logits.max(-1)
        best_familiar = logits.masked_fill(~self.is_familiar, -torch.inf).amax(-1)
        is_certain = logits.softmax(-1).amax(-1) > self.config.lead_certainty
        stands_out = is_certain | (score - best_familiar >= self.config.lead_margin)
        if self.config.first_added_name is not None:
            stands_out = stands_out | (best >= self.config.first_added_name)
        return best.where(stands_out & (score > self.config.lead_threshold), NO_LEAD)

    def led_by(self, features: GritVisualFeatures, leads: Tensor) -> GritVisualFeatures:
        lead = self.norm(self._read(leads) + self.lead_mark)
        return features._replace(lead=lead, lead_ids=self.token_ids[leads].where(leads != NO_LEAD, NO_TOKEN))

    def point(self, logits: Tensor, hidden_states: Tensor, features: GritVisualFeatures) -> Tensor:
        """`logits` (captions, length, vocabulary), with those of the image's names replaced by the pointer's."""
        states, token_ids = copyable(features, len(logits))
        scores = (self.pointer(hidden_states) @ states.mT / states.shape[-1] ** 0.5).to(logits.dtype)
        columns = token_ids.clamp(min=0)[:, None].expand_as(scores)
        changes = (scores - logits.gather(-1, columns)).masked_fill(token_ids[:, None] == NO_TOKEN, 0)
        return logits.scatter_add(-1, columns, changes)

    def distinct(self, indices: Tensor | int) -> Tensor:
        """What sets these names' embeddings apart from the others, at unit length."""
        return F.normalize(self.embeddings[indices] - self.centre, dim=-1)

    def extend(self, embeddings: Tensor, token_ids: Tensor) -> None:
        """Add names, which are not familiar."""
        self.embeddings = torch.cat([self.embeddings, embeddings.to(self.embeddings)])
        self.token_ids = torch.cat([self.token_ids, token_ids.to(self.token_ids)])
        self.is_familiar = F.pad(self.is_familiar, (0, len(token_ids)))
        self.config.num_names = len(self.token_ids)

    def _read(self, indices: Tensor) -> Tensor:
        distinct = self.distinct(indices) * len(self.centre) ** 0.5
        return self.text_proj(F.dropout(distinct, self.config.name_dropout, self.training))


def copyable(features: GritVisualFeatures, captions: int) -> tuple[Tensor, Tensor]:
    """For each caption, its image's lead and names (captions, 1 + names, width), and their tokens, each only once."""
    lead, lead_ids, names, name_ids = features.lead, features.lead_ids, features.names, features.name_ids
    if lead is None or lead_ids is None or names is None or name_ids is None:
        raise ValueError("This model copies names, but the visual features are of a model that does not.")
    states = torch.cat([lead[:, None], names], dim=1)
    token_ids = torch.cat([lead_ids[:, None], name_ids.masked_fill(name_ids == lead_ids[:, None], NO_TOKEN)], dim=1)
    return states.repeat_interleave(captions // len(lead), 0), token_ids.repeat_interleave(captions // len(lead), 0)


def embed_names(embeddings: Tensor, input_ids: Tensor, position_ids: Tensor, features: GritVisualFeatures) -> Tensor:
    """The tokens' `embeddings`, where an image's names stand for themselves and the first token announces the lead."""
    states, token_ids = copyable(features, len(input_ids))
    is_name = input_ids[..., None] == token_ids[:, None]
    embeddings = torch.where(is_name.any(-1, keepdim=True), is_name.to(states.dtype) @ states * COPY_SCALE, embeddings)
    announces = (position_ids == 0) & (token_ids[:, :1] != NO_TOKEN)
    return embeddings + announces[..., None] * states[:, :1]
