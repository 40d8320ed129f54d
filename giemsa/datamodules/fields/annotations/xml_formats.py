"""Pascal VOC and CVAT."""

import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from globox import BoundingBox

from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, declared_size, outline


def read_xml(file: str, text: str) -> list[Entry]:
    if not re.search(r"<annotations?[\s>]", text):
        return []
    if "<!ENTITY" in text:
        raise ValueError("it defines XML entities, which can expand without limit")
    root = ElementTree.fromstring(text.strip())
    if root.tag == "annotation":
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        shapes = [_voc_shape(node) for node in root.findall("object")]
        return [Entry("Pascal VOC", file, root.findtext("filename", "").strip(), shapes, size, is_sidecar=True)]
    if root.tag != "annotations":
        return []
    if root.find("track") is not None:
        raise ValueError("it holds the tracks of a video, and not the format 'CVAT for images'")
    return [
        Entry(
            "CVAT",
            file,
            image.attrib["name"],
            [shape for node in image for shape in _cvat_shapes(node)],
            declared_size(image.get("width"), image.get("height")),
        )
        for image in root.findall("image")
    ]


def _voc_shape(node: Element) -> Shape:
    box = BoundingBox.from_xml(node)
    is_difficult = node.findtext("difficult", "").strip().lower() in ("1", "true")
    return Shape(box.label.strip(), box.xmin, box.ymin, box.xmax, box.ymax, is_ignored=is_difficult)


def _cvat_shapes(node: Element) -> list[Shape]:
    name = node.attrib["label"]
    if node.tag == "tag":
        return []
    if node.tag == "box":
        box = BoundingBox.from_cvat(node)
        return [_turned(node, box.xmid, box.ymid, box.width, box.height)]
    if node.tag == "ellipse":
        x, y, x_radius, y_radius = (float(node.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return [_turned(node, x, y, 2 * x_radius, 2 * y_radius)]
    if node.tag == "mask":
        left, top, width, height = (float(node.attrib[key]) for key in ("left", "top", "width", "height"))
        return [Shape(name, left, top, left + width, top + height)]
    if node.tag == "points":
        return [outline(name, point.split(",")) for point in node.attrib["points"].split(";")]
    return [outline(name, re.split("[,;]", node.attrib["points"]))]


def _turned(node: Element, x: float, y: float, width: float, height: float) -> Shape:
    """The upright box around a turned cell, which is taken to be an ellipse."""
    angle = math.radians(float(node.get("rotation", 0)))
    across = math.hypot(width * math.cos(angle), height * math.sin(angle))
    down = math.hypot(width * math.sin(angle), height * math.cos(angle))
    return centred(node.attrib["label"], x, y, across, down)
