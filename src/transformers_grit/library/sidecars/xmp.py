"""Reads and changes the properties of an XMP packet, and leaves the rest of it as it is.

It uses lxml, as the standard library's writers rename prefixes or lose the line breaks in attributes.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lxml import etree

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "darktable": "http://darktable.sf.net/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "grit": "urn:transformers-grit:1.0/",
}
RDF = f"{{{NAMESPACES['rdf']}}}"
XML = "{http://www.w3.org/XML/1998/namespace}"
LANGUAGE, DEFAULT_LANGUAGE = f"{XML}lang", "x-default"
DESCRIPTION, KEYWORDS, ALT_TEXT = "dc:description", "dc:subject", "Iptc4xmpCore:AltTextAccessibility"
EXIF_DESCRIPTION, USER_COMMENT = "tiff:ImageDescription", "exif:UserComment"
# The properties that hold a list: of languages, in order, or in none. Any other that we write is plain text.
ARRAYS = {
    **dict.fromkeys([DESCRIPTION, ALT_TEXT, EXIF_DESCRIPTION, USER_COMMENT, "dc:title", "dc:rights"], "Alt"),
    **dict.fromkeys(["dc:creator", "digiKam:TagsList"], "Seq"),
    **dict.fromkeys([KEYWORDS, "lr:hierarchicalSubject", "photoshop:SupplementalCategories"], "Bag"),
}
EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/>\n</x:xmpmeta>'.encode()
# A long edit history is one node of more than libxml2's usual limit of 10 MB.
PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
LENIENT_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True, recover=True)


def tag_of(name: str) -> str:
    prefix, local = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


class Xmp:
    """One packet. Content that is no XMP, and text that XML can't hold, raise a `ValueError`."""

    def __init__(self, content: bytes = EMPTY, parser: Any = PARSER) -> None:
        if b"\0" not in content[:4]:  # or else the zeros are UTF-16's, and no padding
            content = content.strip(b"\0 \t\r\n")
        try:
            root = etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            raise ValueError(f"it is not well-formed XML ({error.msg})") from None
        self.rdf: Any = None if root is None else next(root.iter(f"{RDF}RDF"), None)
        if self.rdf is None or self.rdf.getroottree().docinfo.doctype:
            raise ValueError("it is XML, but not XMP")

    def to_bytes(self) -> bytes:
        return etree.tostring(self.rdf.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"

    def tags(self) -> set[str]:
        """Of all its properties."""
        elements = (child.tag for block in self._blocks() for child in block.iterchildren(etree.Element))
        return {*elements, *(tag for block in self._blocks() for tag in _property_attributes(block))}

    def texts(self, name: str) -> list[str]:
        """What a property says: its items, or its text in each language. Blank ones are left out."""
        tag, texts = tag_of(name), []
        for block in self._blocks():
            texts.append(block.get(tag, ""))
            for found in block.iterchildren(tag):
                texts += ["".join(item.itertext()) for item in list(found.iter(f"{RDF}li")) or [found]]
        return [text for text in map(str.strip, texts) if text]

    def add(self, name: str, texts: Iterable[str]) -> None:
        """Append to a list."""
        if texts := list(texts):
            array = self._array(name)
            for text in texts:
                etree.SubElement(array, f"{RDF}li").text = text

    def put(self, name: str, *texts: str) -> None:
        """Replace a property. Only a list of items takes more than the first text."""
        self.drop(tag_of(name).__eq__)
        if ARRAYS.get(name) == "Alt":
            etree.SubElement(self._array(name), f"{RDF}li", {LANGUAGE: DEFAULT_LANGUAGE}).text = texts[0]
        elif name in ARRAYS:
            self.add(name, texts)
        else:
            self._element(name).text = texts[0]

    def remove(self, name: str, is_unwanted: Callable[[str], bool]) -> None:
        """Take texts out of a property, which goes with the last."""
        if not any(map(is_unwanted, self.texts(name))):
            return
        array = self._array(name)
        array[:] = [item for item in array if not is_unwanted("".join(item.itertext()).strip())]
        if not self.texts(name):
            self.drop(tag_of(name).__eq__)

    def drop(self, is_unwanted: Callable[[str], bool]) -> None:
        """Take whole properties out, by their tags."""
        for block in self._blocks():
            for tag in filter(is_unwanted, _property_attributes(block)):
                del block.attrib[tag]
            for child in [child for child in block.iterchildren(etree.Element) if is_unwanted(child.tag)]:
                block.remove(child)

    def fill_from(self, other: "Xmp") -> None:
        """Copy the properties that this packet lacks."""
        present = self.tags()
        for source in other._blocks():
            block = self._new_block({prefix: uri for prefix, uri in source.nsmap.items() if prefix})
            for tag in _property_attributes(source):
                if tag not in present:
                    present.add(tag)
                    block.set(tag, source.get(tag))
            for child in source.iterchildren(etree.Element):
                if child.tag not in present and child.tag.startswith("{"):
                    present.add(child.tag)
                    block.append(copy.deepcopy(child))

    def _blocks(self) -> Iterator[Any]:
        """The photo's own properties. Deeper blocks describe something else, such as a face."""
        return self.rdf.iterchildren(etree.Element)

    def _new_block(self, namespaces: dict[str, str]) -> Any:
        """All blocks must be about the same resource."""
        about = next(filter(None, (block.get(f"{RDF}about") for block in self._blocks())), "")
        block = etree.SubElement(self.rdf, f"{RDF}Description", {f"{RDF}about": about}, namespaces)
        block.text, block.tail = "\n  ", "\n "
        return block

    def _element(self, name: str) -> Any:
        """The property's element. It is made if need be, also from an attribute."""
        tag, prefix, blocks = tag_of(name), name.partition(":")[0], list(self._blocks())
        if found := [element for block in blocks for element in block.iterchildren(tag)]:
            return found[0]
        fitting = [block for block in blocks if tag in block.attrib]
        fitting += [block for block in blocks if NAMESPACES[prefix] in block.nsmap.values()]
        block = fitting[0] if fitting else self._new_block({prefix: NAMESPACES[prefix]})
        element = etree.SubElement(block, tag)
        element.text, element.tail = block.attrib.pop(tag, None), "\n  "
        return element

    def _array(self, name: str) -> Any:
        """The property's list. It is made if need be, also from the plain text that some programs write."""
        element = self._element(name)
        array = next(element.iter(f"{RDF}Alt", f"{RDF}Bag", f"{RDF}Seq"), None)
        if array is not None:
            return array
        if len(element) or f"{RDF}resource" in element.attrib:
            raise ValueError(f"its {name} is neither text nor a list")
        array = etree.SubElement(element, f"{RDF}{ARRAYS[name]}")
        if (element.text or "").strip():
            language = {LANGUAGE: element.attrib.pop(LANGUAGE, DEFAULT_LANGUAGE)} if ARRAYS[name] == "Alt" else {}
            etree.SubElement(array, f"{RDF}li", language).text = element.text
        element.text = None
        return array


def _property_attributes(block: Any) -> list[str]:
    return [tag for tag in block.attrib if tag.startswith("{") and not tag.startswith((RDF, XML))]
