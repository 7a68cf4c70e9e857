"""How large a search may be."""

MAX_TOKENS = 1024  # of a prefix, and again of what follows it
MAX_BEAMS = 1000
# Each token that is read attends to the cache of all of its image's beams, so memory grows with these products.
MAX_BEAMS_X_TOKENS = 32_768
MAX_BEAMS_X_PREFIX = 8192


def check_search_size(
    num_beams: int = 1, num_return_sequences: int = 1, max_new_tokens: int = 1, prefix_length: int = 0
) -> None:
    """Raise a `ValueError` that names the limit, if one is exceeded."""
    beams = max(num_beams, num_return_sequences)
    for name, value, limit in [
        ("num_return_sequences", num_return_sequences, MAX_BEAMS),
        ("num_beams", num_beams, MAX_BEAMS),
        ("max_new_tokens", max_new_tokens, MAX_TOKENS),
        ("The product of beams and tokens", beams * (prefix_length + max_new_tokens), MAX_BEAMS_X_TOKENS),
        ("The product of beams and the prefix's tokens", beams * max(prefix_length, 1), MAX_BEAMS_X_PREFIX),
    ]:
        if value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")
        if not value <= limit:
            raise ValueError(f"{name} is {value}; the limit is {limit}.")
