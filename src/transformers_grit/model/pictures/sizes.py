"""The size at which a model reads a picture. An exported model's script has a copy, so this needs no PyTorch."""

from collections.abc import Mapping

RELEASE_SIZE = {"max_height": 384, "max_width": 640}
NOCAPS_SIZE = {"shortest_edge": 384, "longest_edge": 640, "multiple": 32}
DETECTION_SIZE = {"shortest_edge": 800, "longest_edge": 1333}


def output_size(height: int, width: int, size: Mapping[str, int]) -> tuple[int, int]:
    """The height and width that `size` asks for; see `GritImageProcessor`."""
    keys = set(size) if isinstance(size, Mapping) else None
    if keys == {"height", "width"}:
        return size["height"], size["width"]
    if keys == set(RELEASE_SIZE):
        scale = min(size["max_width"] / width, size["max_height"] / height)
        return max(int(height * scale), 1), max(int(width * scale), 1)
    if keys in (set(NOCAPS_SIZE), set(DETECTION_SIZE)):
        multiple = size.get("multiple", 1)
        scale = min(size["shortest_edge"] / min(height, width), size["longest_edge"] / max(height, width))
        rows, columns = (max(int(side * scale + 0.5) // multiple, 1) for side in (height, width))
        return rows * multiple, columns * multiple
    raise ValueError(
        f"size is {size}; its keys must be max_height and max_width, shortest_edge and longest_edge, "
        "or height and width."
    )
