"""Keywords, in each of the lists that photo managers read."""

from collections.abc import Callable, Sequence

from .xmp import KEYWORDS, Xmp

# Lists of paths such as "Places|Park", with their separators. We write the first two.
TREES = {
    "digiKam:TagsList": "/",
    "lr:hierarchicalSubject": "|",
    "MicrosoftPhoto:LastKeywordXMP": "/",
    "mediapro:CatalogSets": "|",
}
WRITTEN_TREES = tuple(TREES)[:2]


def _paths(xmp: Xmp) -> list[list[str]]:
    return [path.split(separator) for name, separator in TREES.items() for path in xmp.texts(name)]


def _joined(path: Sequence[str], separator: str) -> str:
    """Within a name, the other separator stands in for this one, as in Immich."""
    return separator.join(name.replace(separator, "|" if separator == "/" else "/") for name in path)


def add_keywords(xmp: Xmp, keywords: Sequence[str], inside: Xmp) -> list[str]:
    """Add those that are new, at the top of each tree, and return them. `inside` is the photo's own metadata.

    A manager reads only the first list that it finds, so a list that is new starts with all the user's keywords.
    """
    paths, flat = _paths(xmp), xmp.texts(KEYWORDS)
    if not paths:  # then Immich has been showing the photo's own
        paths, flat = _paths(inside), [*flat, *inside.texts(KEYWORDS)]
    in_paths = {name for path in paths for name in path}
    known = {name.casefold() for name in (*flat, *in_paths)}
    new = []
    for keyword in keywords:
        if keyword.casefold() not in known:
            known.add(keyword.casefold())
            new.append(keyword)
    if not new:
        return []
    for name in WRITTEN_TREES:
        if not xmp.texts(name):
            loose = [keyword for keyword in flat if keyword not in in_paths]
            xmp.add(name, dict.fromkeys([*(_joined(path, TREES[name]) for path in paths), *loose]))
        xmp.add(name, (_joined([keyword], TREES[name]) for keyword in new))
    if not xmp.texts(KEYWORDS):
        xmp.add(KEYWORDS, dict.fromkeys([*flat, *(path[-1] for path in paths)]))
    xmp.add(KEYWORDS, new)
    return new


def remove_keywords(xmp: Xmp, is_ours: Callable[[str], bool]) -> None:
    """One that the user has since put into a tree stays."""
    for name in WRITTEN_TREES:
        ours = {_joined([keyword], TREES[name]) for keyword in xmp.texts(KEYWORDS) if is_ours(keyword)}
        xmp.remove(name, ours.__contains__)
    in_paths = {name for path in _paths(xmp) if len(path) > 1 for name in path}
    xmp.remove(KEYWORDS, lambda keyword: is_ours(keyword) and keyword not in in_paths)
