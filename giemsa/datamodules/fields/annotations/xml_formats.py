"""Pascal VOC, CVAT and Fiji's Cell Counter."""

import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from globox import BoundingBox

from giemsa.datamodules.fields.annotations.attributes import telling
from giemsa.datamodules.fields.annotations.entries import Entry, Shape, centred, cornered, declared_size, outline
from giemsa.datamodules.fields.annotations.parts import parts_of_mask
from giemsa.datamodules.images.formats import MAX_PIXELS


def read_xml(file: str, text: str) -> list[Entry]:
    if not re.search(r"<(annotations?|CellCounter_Marker_File)[\s>]", text):
        return []
    if "<!ENTITY" in text:
        raise ValueError("it defines XML entities, which can expand without limit")
    root = ElementTree.fromstring(text.strip())
    read = {"annotation": _voc, "annotations": _cvat, "CellCounter_Marker_File": _cell_counter}.get(root.tag)
    return read(file, root) if read else []


def _voc(file: str, root: Element) -> list[Entry]:
    size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
    objects = [node for node in root.findall("object") if node.findtext("deleted", "").strip() != "1"]
    shapes, picture = [*map(_voc_shape, objects)], root.findtext("filename", "").strip()
    return [Entry("Pascal VOC", file, picture, shapes, size, is_sidecar=True, is_checked=root.get("verified") == "yes")]


def _voc_shape(node: Element) -> Shape:
    # Makerere's sets call the class a label.
    if node.find("name") is None and (label := node.find("label")) is not None:
        label.tag = "name"
    if node.find("bndbox") is None:
        return _first_labelme_shape(node)
    box = BoundingBox.from_xml(node)
    name, is_difficult = box.label.strip(), node.findtext("difficult", "").strip().lower() in ("1", "true")
    given = {one.findtext("name", ""): one.findtext("value") for one in node.findall("attributes/attribute")}
    return Shape(name, box.xmin, box.ymin, box.xmax, box.ymax, False, is_difficult, telling(name, given))


def _first_labelme_shape(node: Element) -> Shape:
    """The LabelMe of MIT, which CVAT also writes, has a polygon where Pascal VOC has a box."""
    name, listed = node.findtext("name", "").strip(), node.findtext("attributes", "").split(",")
    given = {key.strip(): value if equals else True for key, equals, value in (one.partition("=") for one in listed)}
    corners = [point.findtext(axis, "") for point in node.findall("polygon/pt") for axis in "xy"]
    return outline(name, corners)._replace(attributes=telling(name, {key: given[key] for key in given if key}))


def _cvat(file: str, root: Element) -> list[Entry]:
    if root.find("track") is not None:
        raise ValueError("it holds the tracks of a video, and not the format 'CVAT for images'")
    return [
        Entry(
            "CVAT",
            file,
            image.attrib["name"],
            [shape for node in image if node.tag != "tag" for shape in _cvat_shapes(node)],
            declared_size(image.get("width"), image.get("height")),
        )
        for image in root.findall("image")
    ]


def _cvat_shapes(node: Element) -> list[Shape]:
    name, parts = node.attrib["label"], _cvat_parts(node)
    attributes = telling(name, {one.attrib["name"]: one.text for one in node.findall("attribute")})
    group = int(node.get("group_id") or 0) or (node if len(parts) > 1 else None)
    return [part._replace(name=name, attributes=attributes, group=group) for part in parts]


def _cvat_parts(node: Element) -> list[Shape]:
    angle = math.radians(float(node.get("rotation", 0)))
    if node.tag == "box":
        box = BoundingBox.from_cvat(node)
        return [centred("", box.xmid, box.ymid, box.width, box.height, angle)]
    if node.tag == "ellipse":
        x, y, x_radius, y_radius = (float(node.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return [centred("", x, y, 2 * x_radius, 2 * y_radius, angle)]
    if node.tag == "mask":
        left, top, width, height = (int(float(node.attrib[key])) for key in ("left", "top", "width", "height"))
        runs = [int(run) for run in re.findall(r"\d+", node.get("rle", ""))]
        if sum(runs) != width * height or sum(runs) > MAX_PIXELS:
            return [cornered("", left, top, width, height)]
        return parts_of_mask((np.arange(len(runs)) % 2 > 0).repeat(runs).reshape(height, width), left, top)
    if node.tag == "points":
        return [outline("", point.split(",")) for point in node.attrib["points"].split(";")]
    return [outline("", re.split("[,;]", node.attrib["points"]))]


def _cell_counter(file: str, root: Element) -> list[Entry]:
    """A marker names a pixel, and stands for its centre."""
    shapes = [
        outline(
            counter.findtext("Name", "").strip() or f"Type {counter.findtext('Type', '').strip()}",
            [float(marker.findtext(axis, "")) + 0.5 for axis in ("MarkerX", "MarkerY")],
        )
        for counter in root.findall("Marker_Data/Marker_Type")
        for marker in counter.findall("Marker")
    ]
    picture = root.findtext("Image_Properties/Image_Filename", "").strip().removeprefix("Counter Window - ")
    return [Entry("Cell Counter", file, picture, shapes, is_sidecar=True, is_layer=True, is_checked=True)]
