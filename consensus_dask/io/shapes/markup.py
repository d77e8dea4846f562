"""Writing XML, for the formats that use it."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # not even escaped


def as_xml(root: Element, declaration: bool = True) -> bytes:
    """Return a tree as the content of a file. A character that XML can't hold is replaced."""
    indent(root)
    text = '<?xml version="1.0" encoding="utf-8"?>\n' * declaration + tostring(root, "unicode")
    return NOT_IN_XML.sub("\ufffd", text).encode()


def add_fields(parent: Element, tag: str, **fields: object) -> Element:
    """Add an element that has a child for each field, with its value as text, and return it."""
    element = SubElement(parent, tag)
    for name, value in fields.items():
        SubElement(element, name).text = as_text(value)
    return element


def as_text(value: object) -> str:
    """Return a value as annotation tools write it in XML."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)


def from_text(text: str | None) -> str | bool:
    """Return an attribute's value: a checkbox's as a Boolean, and any other as it stands."""
    return {"true": True, "false": False}.get((text or "").lower(), text or "")
