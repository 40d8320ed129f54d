"""Small pictures, and their annotations as each tool writes them."""

import json
import re
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

import globox
import numpy as np
import pandas as pd
import shapely
from PIL import ExifTags, Image, ImageDraw

from giemsa.datamodules.fields.annotations import list_annotated_fields

SIZE = (200, 140)
NAMES = ["rbc", "ring", "wbc"]
BOXES = [("rbc", 10, 20, 30, 44), ("ring", 150, 60, 170, 76), ("wbc", 60, 100, 90, 130)]
# What turns an upright picture into the pixels that are stored under each orientation.
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def as_stored(image, orientation):
    return image.transpose(TO_STORED[orientation]) if orientation in TO_STORED else image


def draw(path, boxes=BOXES, size=SIZE, orientation=1):
    image = Image.new("RGB", size, (225, 215, 220))
    for _, *corners in boxes:
        ImageDraw.Draw(image).ellipse(corners, (130, 70, 150))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    as_stored(image, orientation).save(path, exif=exif)


def stored_boxes(boxes, size, orientation):
    """Found by turning each box's mask, so that the reader's arithmetic is not repeated."""
    turned = []
    for name, *corners in boxes:
        mask = Image.new("L", size)
        mask.paste(255, corners)
        turned.append((name, *as_stored(mask, orientation).getbbox()))
    return turned


# Each writer takes {picture: (size, boxes)}.
def coco(root, fields, file="annotations.json"):
    content = {"images": [], "annotations": [], "categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)]}
    for number, (picture, ((width, height), boxes)) in enumerate(fields.items()):
        content["images"].append({"id": number, "file_name": picture, "width": width, "height": height})
        for name, x0, y0, x1, y1 in boxes:
            box = {"image_id": number, "category_id": NAMES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            content["annotations"].append(box)
    put(root / file, content)


def globox_set(fields):
    return globox.AnnotationSet(
        globox.Annotation(picture, size, [globox.BoundingBox.create(label=name, coords=box) for name, *box in boxes])
        for picture, (size, boxes) in fields.items()
    )


def voc(root, fields):
    globox_set(fields).save_xml(root / "Annotations")


def cvat(root, fields):
    globox_set(fields).save_cvat(root / "annotations.xml")


def labelme(root, fields):
    globox_set(fields).save_labelme(root / "json")


def yolo(root, fields, polygons=False):
    put(root / "data.yaml", f"names: {NAMES}")
    for picture, (size, boxes) in fields.items():
        lines = []
        for name, *corners in boxes:
            x0, y0, x1, y1 = np.divide(corners, size * 2)
            values = [x0, y0, x1, y0, x0, y1] if polygons else [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
            lines.append(" ".join(map(str, [NAMES.index(name), *values])))
        put(root / "labels" / f"{Path(picture).stem}.txt", "\n".join(lines))


def yolo_polygons(root, fields):
    yolo(root, fields, polygons=True)


def table(root, fields):
    rows = [f'{y0},{x0},{y1},{x1},{n},"{p}"' for p, (_, boxes) in fields.items() for n, x0, y0, x1, y1 in boxes]
    put(root / "labels.csv", "\n".join(["ymin,xmin,ymax,xmax,class,Image_ID", *rows]))


def nlm(root, fields):
    for picture, ((width, height), boxes) in fields.items():
        rows = [f"1-1,{n},No_Comment,Polygon,3,{x0},{y0},{x1},{y0},{x0},{y1}" for n, x0, y0, x1, y1 in boxes]
        put(root / "GT" / f"{Path(picture).stem}.txt", "\r\n".join([f"{len(boxes)},{width},{height}", *rows]))


def bbbc041(root, fields):
    def cell(name, x0, y0, x1, y1):
        return {"category": name, "bounding_box": {"minimum": {"r": y0, "c": x0}, "maximum": {"r": y1, "c": x1}}}

    items = [{"image": {"pathname": f"/images/{p}"}, "objects": [cell(*b) for b in f[1]]} for p, f in fields.items()]
    put(root / "cells.json", items)


def label_studio_region(name, corners, size, **value):
    (x, y, right, bottom), sized = (
        100 * np.divide(corners, size * 2),
        {"original_width": size[0], "original_height": size[1]},
    )
    value = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rectanglelabels": [name], **value}
    return {"from_name": "label", "type": "rectanglelabels", "value": value, **sized}


def uploaded(picture):
    """Its address after an upload to Label Studio, which drops its spaces and signs."""
    return "/data/upload/2/e6387d68-" + quote(re.sub(r"[^-\w.]", "", picture.replace(" ", "_")))


def label_studio(root, fields):
    tasks = [
        {
            "data": {"image": uploaded(picture)},
            "annotations": [{"result": [label_studio_region(name, corners, size) for name, *corners in boxes]}],
        }
        for picture, (size, boxes) in fields.items()
    ]
    put(root / "project-1.json", tasks)


def label_studio_rows(fields):
    for number, (picture, (size, boxes)) in enumerate(fields.items(), 1):
        regions = [label_studio_region(name, corners, size) for name, *corners in boxes]
        flat = [region["value"] | {"original_width": size[0], "original_height": size[1]} for region in regions]
        yield {"image": "/data/local-files/?d=" + quote(f"x/{picture}"), "label": flat, "annotation_id": number}


def label_studio_min(root, fields):
    put(root / "project-1.json", list(label_studio_rows(fields)))


def label_studio_csv(root, fields):
    rows = pd.DataFrame(label_studio_rows(fields))
    rows.assign(label=rows["label"].map(json.dumps)).to_csv(root / "project-1.csv", index=False)


def qupath_feature(name, geometry, **properties):
    classified = {"classification": {"name": name, "color": [0, 0, 0]}} if name else {}
    properties = {"objectType": "annotation", **classified, **properties}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


def qupath(root, fields):
    for picture, (_, boxes) in fields.items():
        features = [qupath_feature(name, shapely.box(*corners)) for name, *corners in boxes]
        put(root / "qupath" / f"{picture}.geojson", {"type": "FeatureCollection", "features": features})


def via_regions(boxes):
    return [
        {
            "shape_attributes": {"name": "rect", "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0},
            "region_attributes": {"cell": name},
        }
        for name, x0, y0, x1, y1 in boxes
    ]


def via(root, fields):
    put(root / "via.json", {f"{p}1": {"filename": p, "regions": via_regions(f[1])} for p, f in fields.items()})


def via_csv(root, fields):
    rows = [
        (picture, "{}", json.dumps(region["shape_attributes"]), json.dumps(region["region_attributes"]))
        for picture, (_, boxes) in fields.items()
        for region in via_regions(boxes)
    ]
    columns = ["filename", "file_attributes", "region_shape_attributes", "region_attributes"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "via.csv", index=False)


def via_3(root, fields):
    project = {"attribute": {"1": {"aname": "class", "options": dict(enumerate(NAMES))}}}
    project |= {"file": {}, "view": {}, "metadata": {}}
    for number, (picture, (_, boxes)) in enumerate(fields.items()):
        project["file"][number], project["view"][number] = {"fname": picture}, {"fid_list": [number]}
        for place, (name, x0, y0, x1, y1) in enumerate(boxes):
            item = {"vid": str(number), "xy": [2, x0, y0, x1 - x0, y1 - y0], "av": {"1": str(NAMES.index(name))}}
            project["metadata"][f"{number}_{place}"] = item
    put(root / "via_project.json", project)


def kitti(root, fields):
    for picture, (_, boxes) in fields.items():
        lines = [f"{name} 0.0 0 -10 {' '.join(map(str, corners))} -1 -1 -1 -1 -1 -1 -10" for name, *corners in boxes]
        put(root / "label_2" / f"{Path(picture).stem}.txt", "\n".join(lines))


def napari_shapes(root, fields):
    for picture, (_, boxes) in fields.items():
        rows = [
            f"{number},rectangle,{vertex},{y - 0.5},{x - 0.5},{name}"
            for number, (name, x0, y0, x1, y1) in enumerate(boxes)
            for vertex, (x, y) in enumerate([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
        ]
        put(root / f"{Path(picture).stem}.csv", "\n".join(["index,shape-type,vertex-index,axis-0,axis-1,label", *rows]))


def masks(root, fields):
    """One for each class."""
    for picture, (size, boxes) in fields.items():
        for name in NAMES:
            mask = Image.new("L", size)
            for _, *corners in filter(lambda box, name=name: box[0] == name, boxes):
                mask.paste(255, corners)
            (root / "masks" / name).mkdir(parents=True, exist_ok=True)
            mask.save(root / "masks" / name / f"{Path(picture).stem}.png")


# Each of these marks the boxes' centres.
def cell_counter(root, fields):
    for picture, (_, boxes) in fields.items():
        counters = "".join(
            f"<Marker_Type><Type>{number}</Type><Name>{name}</Name><Marker><MarkerX>{(x0 + x1) // 2}</MarkerX>"
            f"<MarkerY>{(y0 + y1) // 2}</MarkerY><MarkerZ>1</MarkerZ></Marker></Marker_Type>"
            for number, (name, x0, y0, x1, y1) in enumerate(boxes, 1)
        )
        about = f"<Image_Properties><Image_Filename>{escape(picture)}</Image_Filename></Image_Properties>"
        content = f"<CellCounter_Marker_File>{about}<Marker_Data>{counters}</Marker_Data></CellCounter_Marker_File>"
        put(root / f"CellCounter_{Path(picture).stem}.xml", content)


def napari_points(root, fields):
    for picture, (_, boxes) in fields.items():
        for layer in NAMES:
            own = [corners for name, *corners in boxes if name == layer]
            rows = [f"{i}.0,{(y0 + y1 - 1) / 2},{(x0 + x1 - 1) / 2}" for i, (x0, y0, x1, y1) in enumerate(own)]
            put(root / f"{Path(picture).stem}_{layer}.csv", "\n".join(["index,axis-0,axis-1", *rows]))


def qupath_measurements(root, fields):
    rows = [
        (picture, "Annotation", "", name, (x0 + x1) / 8, (y0 + y1) / 8, 0.25)
        for picture, (_, boxes) in fields.items()
        for name, x0, y0, x1, y1 in boxes
    ]
    columns = ["Image", "Object type", "Name", "Classification", "Centroid X µm", "Centroid Y µm", "pixel_size"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "measurements.tsv", sep="\t", index=False)


WRITERS = [coco, voc, cvat, labelme, yolo, yolo_polygons, table, nlm, bbbc041, label_studio, label_studio_min]
WRITERS += [label_studio_csv, qupath, via, via_csv, via_3, kitti, napari_shapes]
POINT_WRITERS = [cell_counter, napari_points, qupath_measurements]


def export(root, writer, boxes=BOXES, size=SIZE):
    draw(root / "images/a.jpg")
    writer(root, {"a.jpg": (size, boxes)})
    return root


def read(path, pattern=None, **class_names):
    return list_annotated_fields(path, pattern, class_names)


def boxes_of(listing, field=None):
    return [
        (b.name, *np.round([b.x - b.width / 2, b.y - b.height / 2, b.x + b.width / 2, b.y + b.height / 2], 3).tolist())
        for b in listing.boxes.itertuples()
        if field in (None, b.field)
    ]


def column(listing, name):
    return dict(zip(listing.fields["id"], listing.fields[name], strict=True))
