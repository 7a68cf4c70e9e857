"""Recognises the XMP sidecars that release 0.1 made, which don't say what in them is ours."""

from .authorship import digest
from .xmp import ALT_TEXT, DESCRIPTION, KEYWORDS, Xmp, tag_of

START = b"<?xml version='1.0' encoding='UTF-8'?>\n<x:xmpmeta xmlns:x=\"adobe:ns:meta/\">\n <rdf:RDF "
TAGS = {tag_of(name) for name in (DESCRIPTION, ALT_TEXT, KEYWORDS)}


def written_by_release(content: bytes, xmp: Xmp) -> set[str]:
    """The digests of its caption and of its keywords, which were pieces of that. Nothing if it was edited since."""
    if not content.startswith(START) or not xmp.tags() <= TAGS:
        return set()
    captions = xmp.texts(DESCRIPTION)
    if len(captions) != 1 or captions != xmp.texts(ALT_TEXT):
        return set()
    keywords = (keyword for keyword in xmp.texts(KEYWORDS) if keyword.casefold() in captions[0].casefold())
    pairs = [(DESCRIPTION, captions[0]), (ALT_TEXT, captions[0]), *((KEYWORDS, keyword) for keyword in keywords)]
    return {digest(*pair) for pair in pairs}
