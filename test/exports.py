"""One small dataset, as each labelling tool exports it."""

import base64
import io
import json

import numpy as np
from PIL import Image
from tiny import put, square

NAMES = ["background", "water", "oil"]
# Each photo's split, and its rectangles as class id, left, top, right and bottom.
PHOTOS = {
    "a": ("train", [(1, 16, 12, 48, 36), (2, 24, 16, 32, 24)]),
    "b c": ("train", [(2, 0, 4, 20, 48)]),
    "dry": ("train", []),
    "d": ("val", [(1, 40, 0, 64, 10)]),
}
PHOTO = square()[0]
COLOURS = np.array([[0, 0, 0], [51, 221, 255], [128, 128, 128]], np.uint8)


def mask_of(name):
    mask = np.zeros((48, 64), np.uint8)
    for class_id, left, top, right, bottom in PHOTOS[name][1]:
        mask[top:bottom, left:right] = class_id
    return mask


def polygons_of(name):
    return [
        (class_id, np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))
        for class_id, left, top, right, bottom in PHOTOS[name][1]
    ]


def each(root, photo="images/{split}/{name}.jpg"):
    """Saves each photo, and yields its name and split."""
    for name, (split, _) in PHOTOS.items():
        if photo:
            put(root / photo.format(split=split, name=name), PHOTO)
        yield name, split


def encoded(picture):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def masks(root, scale=1):
    put(root / "classes.txt", "\n".join(NAMES))
    for name, split in each(root):
        mask = Image.fromarray(mask_of(name)).resize((int(64 * scale), int(48 * scale)), 0)
        put(root / f"masks/{split}/{name}.png", mask)


def roboflow_masks(root):
    for name, split in each(root, "{split}/{name}.jpg"):
        put(root / f"{split}/{name}_mask.png", mask_of(name))
        put(root / f"{split}/_classes.csv", "Pixel Value, Class\n0, background\n1, water\n2, oil")
    put(root / "README.roboflow.txt", "This dataset was exported via roboflow.com")


def yolo(root, photo="{split}/images/{name}.jpg", text="{split}/labels/{name}.txt", first=1):
    listing = "_darknet.labels" if "labels" not in text else "classes.txt"
    put(root / listing, "\n".join(NAMES[first:]))
    for name, split in each(root, photo):
        lines = [
            " ".join(map(str, [class_id - first, *(points / (64, 48)).ravel()]))
            for class_id, points in polygons_of(name)
        ]
        put(root / text.format(split=split, name=name), "\n".join(lines))


def coco(root, outline=lambda points: [points.ravel().tolist()], refer=int, written="{}.jpg"):
    """As Roboflow lays it out. `refer` spells the ids that annotations refer to."""
    categories = [{"id": 0, "name": "spills", "supercategory": "none"}]
    categories += [{"id": i, "name": NAMES[i], "supercategory": "spills"} for i in (1, 2)]
    documents = {
        s: {"categories": categories, "images": [], "annotations": []} for s in ("train", "val")
    }
    for number, (name, split) in enumerate(each(root, "{split}/{name}.jpg")):
        image = {"id": number, "file_name": written.format(name), "width": 64, "height": 48}
        documents[split]["images"].append(image)
        documents[split]["annotations"] += [
            {"image_id": refer(number), "category_id": refer(i), "segmentation": outline(points)}
            for i, points in polygons_of(name)
        ]
    for split, document in documents.items():
        put(root / split / "_annotations.coco.json", json.dumps(document))


def label_studio(root):
    """It renames the photos, and adds each polygon's box as an annotation of its own."""
    coco(root, written="images/0a1b2c3d-{}.jpg")
    for path in root.rglob("*.json"):
        document = json.loads(path.read_text())
        for annotation in list(document["annotations"]):
            left, top, _, _, right, bottom, _, _ = annotation["segmentation"][0]
            bounds = [left, top, right - left, bottom - top]
            document["annotations"].append(annotation | {"segmentation": [], "bbox": bounds})
        put(path, json.dumps(document))


def labelme(root, embedded=False, painted=False):
    for name, split in each(root, None if embedded else "{split}/{name}.jpg"):
        shapes = [
            {"label": NAMES[i], "points": points.tolist(), "shape_type": "polygon"}
            for i, points in polygons_of(name)
        ]
        for shape in shapes if painted else ():
            (left, top), _, (right, bottom), _ = shape["points"]
            shape["mask"] = encoded(np.ones((bottom - top, right - left), np.uint8))
            shape |= {"shape_type": "mask", "points": [[left, top], [right - 1, bottom - 1]]}
        document = {"shapes": shapes, "imagePath": f"..\\elsewhere\\{name}.jpg"}
        document |= {"imageData": encoded(PHOTO) if embedded else None}
        put(
            root / f"{split}/{name}.json",
            json.dumps(document | {"imageHeight": 48, "imageWidth": 64}),
        )


def cvat_xml(root, painted=False):
    text = ""
    for name, split in each(root):
        text += f'<image name="{name}.jpg" subset="{split.title()}" width="64" height="48">'
        for order, (i, points) in reversed(list(enumerate(polygons_of(name)))):
            (left, top), (width, height) = points[0], points[2] - points[0]
            outline = ";".join(f"{x}.00,{y}.00" for x, y in points)
            window = f'left="{left}" top="{top}" width="{width}" height="{height}"'
            shape = (
                f'mask rle="0, {width * height}" {window}'
                if painted
                else f'polygon points="{outline}"'
            )
            text += f'<{shape} label="{NAMES[i]}" z_order="{order}"/>'
        text += "</image>"
    put(root / "annotations.xml", f"<annotations><version>1.1</version>{text}</annotations>")


def voc_masks(root, indexed=False):
    """CVAT's "Segmentation mask", or with `indexed` what LabelMe's converter writes."""
    lines = [f"{n}:{r},{g},{b}::" for n, (r, g, b) in zip(NAMES, COLOURS, strict=True)]
    if indexed:
        put(root / "class_names.txt", "_background_\nwater\noil")
    else:
        put(root / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *lines]))
    for name, split in each(root, "JPEGImages/{name}.jpg"):
        mask = Image.fromarray(mask_of(name))
        mask.putpalette(COLOURS.tobytes())
        for folder in ("SegmentationClass", "SegmentationObject"):
            put(root / f"{folder}/{name}.png", mask if indexed else mask.convert("RGB"))
        listed = [name for name, (own, _) in PHOTOS.items() if own == split]
        put(root / f"ImageSets/Segmentation/{split.title()}.txt", "\n".join(listed))


def voc_xml(root):
    for name, split in each(root, "{split}/{name}.jpg"):
        text = f"<filename>{name}.jpg</filename><size><width>64</width><height>48</height></size>"
        for class_id, points in polygons_of(name):
            corners = (f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(points, 1))
            text += f"<object><name>{NAMES[class_id]}</name>"
            text += f"<polygon>{''.join(corners)}</polygon></object>"
        put(root / f"{split}/{name}.xml", f"<annotation>{text}</annotation>")
