"""Puts a caption into an XMP sidecar, and leaves the rest of it as it is.

It uses lxml, as the standard library's writers rename prefixes or lose the line breaks in attributes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from lxml import etree

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
RDF = f"{{{NAMESPACES['rdf']}}}"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
DEFAULT_LANGUAGE = "x-default"
DESCRIPTION, KEYWORDS, ALT_TEXT = "dc:description", "dc:subject", "Iptc4xmpCore:AltTextAccessibility"
EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/>\n</x:xmpmeta>'.encode()


def _tag(name: str) -> str:
    prefix, local = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


class Xmp:
    """One packet. Content that is no XMP, and text that XML can't hold, raise a `ValueError`."""

    def __init__(self, content: bytes = EMPTY) -> None:
        try:
            self.tree = etree.fromstring(content, etree.XMLParser(resolve_entities=False)).getroottree()
        except etree.XMLSyntaxError as error:
            raise ValueError(f"it is not well-formed XML ({error.msg})") from None
        self.rdf: Any = next(self.tree.iter(f"{RDF}RDF"), None)
        if self.rdf is None or self.tree.docinfo.doctype:
            raise ValueError("it is XML, but not XMP")

    def has_text(self, name: str) -> bool:
        """Whether the property says anything, in any language."""
        texts = ["".join(found.itertext()) for block in self._blocks() for found in block.findall(_tag(name))]
        return any(text.strip() for text in [*texts, *(block.get(_tag(name), "") for block in self._blocks())])

    def add_caption(self, caption: str, keywords: Sequence[str], overwrite: bool) -> None:
        """Keywords are only ever added. Only `overwrite` replaces a description or an alt text."""
        for name in (DESCRIPTION, ALT_TEXT):
            if overwrite or not self.has_text(name):
                self._set_default(self._array(name, "Alt"), caption)
        if keywords:
            bag = self._array(KEYWORDS, "Bag")
            present = {(item.text or "").casefold() for item in bag}
            for keyword in keywords:
                if keyword.casefold() not in present:
                    present.add(keyword.casefold())
                    etree.SubElement(bag, f"{RDF}li").text = keyword

    def to_bytes(self) -> bytes:
        return etree.tostring(self.tree, encoding="UTF-8", xml_declaration=True) + b"\n"

    def _blocks(self) -> Iterator[Any]:
        """The photo's own properties. Deeper blocks describe something else, such as a face."""
        return self.rdf.iterchildren(etree.Element)

    def _array(self, name: str, kind: str) -> Any:
        """The property's list of items. It is made if need be, also from the plain text that some programs write."""
        found = next((found for block in self._blocks() for found in block.findall(_tag(name))), None)
        if found is None:
            block = next((block for block in self._blocks() if _tag(name) in block.attrib), None)
            block = self._block_for(name) if block is None else block
            found = etree.SubElement(block, _tag(name))
            found.text, found.tail = block.attrib.pop(_tag(name), None), "\n  "
        array = next(found.iter(f"{RDF}Alt", f"{RDF}Bag", f"{RDF}Seq"), None)
        if array is not None:
            return array
        if len(found) or f"{RDF}resource" in found.attrib:
            raise ValueError(f"its {name} is neither text nor a list")
        array = etree.SubElement(found, f"{RDF}{kind}")
        if (found.text or "").strip():
            language = {LANGUAGE: found.attrib.pop(LANGUAGE, DEFAULT_LANGUAGE)} if kind == "Alt" else {}
            etree.SubElement(array, f"{RDF}li", language).text = found.text
        found.text = None
        return array

    def _block_for(self, name: str) -> Any:
        """A block that declares the property's namespace. All blocks must be about the same resource."""
        prefix, about = name.partition(":")[0], ""
        for block in self._blocks():
            if NAMESPACES[prefix] in block.nsmap.values():
                return block
            about = about or block.get(f"{RDF}about", "")
        block = etree.SubElement(self.rdf, f"{RDF}Description", {f"{RDF}about": about}, {prefix: NAMESPACES[prefix]})
        block.text, block.tail = "\n  ", "\n "
        return block

    @staticmethod
    def _set_default(alternatives: Any, text: str) -> None:
        items = [(item.get(LANGUAGE, DEFAULT_LANGUAGE).lower(), item) for item in alternatives.findall(f"{RDF}li")]
        default = next((item for language, item in items if language == DEFAULT_LANGUAGE), None)
        if default is None:
            default = etree.SubElement(alternatives, f"{RDF}li")
            alternatives.insert(0, default)
        for language, item in items:  # programs repeat the default under its language, and would show the old one
            if language.partition("-")[0] == "en" and item.text == default.text:
                item.text = text
        default.text = text
        default.set(LANGUAGE, DEFAULT_LANGUAGE)
