"""Exports that look sound and are not, and those that need another export or a hint."""

import json

import exports
import numpy as np
import pytest
from exports import PHOTO, mask_of
from PIL import Image, ImageOps
from tiny import put

from lqdm_core import LqdmError
from lqdm_core.learning.data.dataset import Dataset, DatasetSource

MASK = np.minimum(mask_of("a"), 1)
CORNERS = np.array([[16, 12], [48, 12], [48, 36], [16, 36]])
CORNER_SPILL = np.array([[0, 0], [20, 0], [20, 10], [0, 10]])  # with no symmetry
CORNER_MASK = np.pad(np.ones((10, 20), np.uint8), ((0, 38), (0, 44)))
RED = (255, 0, 0)
GREEN = (0, 255, 0)
WHITE = (255, 255, 255)


def load(path, **options):
    return Dataset(DatasetSource(path=path, **options), "train")


def coco(size, outlines, tool="Label Studio", classes=("liquid",)):
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": "images/a.jpg", "width": size[0], "height": size[1]}],
            "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
            "annotations": [
                {"image_id": 0, "category_id": 0, "segmentation": [points.ravel().tolist()]}
                for points in outlines
            ],
            "info": {"contributor": tool},
        }
    )


def save_turned(root, orientation):
    """Saves a file that shows as PHOTO, and returns its stored size."""
    stored = Image.fromarray(np.rot90(PHOTO, {6: 1, 3: 2, 8: 3}[orientation]))
    exif = Image.Exif()
    exif[0x0112] = orientation
    (root / "images").mkdir()
    stored.save(root / "images/a.jpg", exif=exif)
    return stored.size


@pytest.mark.parametrize("orientation", [6, 8, 3])
@pytest.mark.parametrize("has_stored_size", [True, False])
def test_label_studios_points_lie_on_the_upright_photo(tmp_path, orientation, has_stored_size):
    stored = save_turned(tmp_path, orientation)
    size = stored if has_stored_size else (64, 48)
    put(tmp_path / "result.json", coco(size, [CORNERS / (64, 48) * size]))
    sample = load(tmp_path)[0]
    assert sample.rgb.shape == PHOTO.shape and np.array_equal(sample.labels, MASK)


def save_stored(root, orientation):
    """Saves PHOTO as the stored pixels. Returns CORNER_MASK and it as a viewer shows them."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    shown = []
    for name, pixels in (("mask.png", CORNER_MASK), ("images/a.png", PHOTO)):
        with Image.open(put(root / name, pixels, exif=exif)) as image:
            shown.append(np.asarray(ImageOps.exif_transpose(image)))
    (root / "mask.png").unlink()
    return shown


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("tool", ["COCO Annotator", "a script", "a painter"])
def test_labels_on_the_stored_pixels_turn_with_the_photo_or_are_doubted(
    tmp_path, orientation, tool
):
    mask, photo = save_stored(tmp_path, orientation)
    document = json.loads(coco((64, 48), [CORNER_SPILL], tool).replace("a.jpg", "a.png"))
    if tool == "COCO Annotator":
        document["images"][0] |= {"dataset_id": 1, "path": "/datasets/hall/a.png"}
    if tool == "a painter":
        put(tmp_path / "masks/a.png", CORNER_MASK)
    else:
        put(tmp_path / "hall.json", json.dumps(document))
    dataset = load(tmp_path)
    sample = dataset[0]
    assert np.array_equal(sample.rgb, photo)
    in_doubt = orientation in (2, 3, 4) and tool != "COCO Annotator"
    assert ("orientation tags:\n    images/a.png" in dataset.summary()) == in_doubt
    assert np.array_equal(sample.labels, CORNER_MASK if in_doubt else mask)
    assert all(np.array_equal(region, sample.labels) for region in sample.regions or ())


@pytest.mark.parametrize(
    ("export", "file", "before", "stray"),
    [
        *(
            (exports.coco, "train/_annotations.coco.json", '"annotations": [', annotation)
            for annotation in (
                '{"image_id": 0, "category_id": 1, "segmentation": [[9.0, 9.0]]},',
                '{"image_id": 0, "category_id": 1, "segmentation": [[9, 9, 12, 9]]},',
                '{"image_id": 0, "category_id": 1, "segmentation": [], "bbox": [9, 9, 0, 0]},',
            )
        ),
        *(
            (exports.labelme, "train/a.json", '"shapes": [', f'{{"label": "oil", {shape}}},')
            for shape in ('"points": [[9, 9], [9, 8]]', '"points": [[9, 9]], "shape_type": "point"')
        ),
        (exports.cvat_xml, "annotations.xml", '"48">', '<points label="oil" points="9.0,9.0"/>'),
        (exports.yolo, "train/labels/a.txt", "", "0 0.5 0.5 0 0\n"),
        (
            exports.voc_xml,
            "train/a.xml",
            "</size>",
            "<object><name>oil</name><polygon><x1>9</x1><y1>9</y1></polygon></object>",
        ),
    ],
)
def test_a_stray_click_is_dropped_and_listed_and_the_rest_stays(
    tmp_path, export, file, before, stray
):
    export(tmp_path)
    put(tmp_path / file, (tmp_path / file).read_text().replace(before, before + stray, 1))
    dataset = load(tmp_path)
    dataset.use_classes(exports.NAMES)
    assert len(dataset) == 3 and not dataset.has_boxes
    assert np.array_equal(dataset[0].labels, mask_of("a"))
    (listed,) = dataset.left_out
    assert file in listed and "a stray click on a.jpg" in listed


def test_points_alone_are_not_taken_for_dry_photos(tmp_path):
    put(tmp_path / "images/a.jpg", PHOTO)
    put(tmp_path / "result.json", coco((64, 48), [CORNERS[:1]]))
    with pytest.raises(LqdmError, match="no shape at all"):
        load(tmp_path)


def test_label_studios_boxes_lie_on_the_upright_photo_too_in_its_voc_export(tmp_path):
    save_turned(tmp_path, 6)
    put(
        tmp_path / "Annotations/a.xml",
        "<annotation><filename>a.jpg</filename><owner><name>Label Studio</name></owner>"
        "<size><width>48</width><height>64</height></size><object><name>liquid</name><bndbox>"
        "<xmin>12</xmin><ymin>16</ymin><xmax>36</xmax><ymax>48</ymax></bndbox></object></annotation>",
    )
    assert np.array_equal(load(tmp_path)[0].labels, MASK)


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco((64, 48), [])},
        {"classes.txt": "liquid\n", "labels/a.txt": ""},
        {
            "annotations.xml": "<annotations><meta><task><labels><label><name>liquid</name></label>"
            "</labels></task></meta><image name='a.jpg' width='64' height='48'/></annotations>"
        },
    ],
)
def test_classes_with_no_shape_at_all_are_not_taken_for_dry_photos(tmp_path, files):
    for name, content in {"images/a.jpg": PHOTO, **files}.items():
        put(tmp_path / name, content)
    with pytest.raises(LqdmError, match=r"no shape at all.*Brush labels to COCO"):
        load(tmp_path)
    assert len(load(tmp_path, format="dry")) == 1


def test_one_class_that_lost_its_shapes_is_named(tmp_path):
    put(tmp_path / "images/a.jpg", PHOTO)
    put(tmp_path / "result.json", coco((64, 48), [CORNERS], classes=("water", "oil")))
    assert "no shape is of the class oil." in load(tmp_path).summary()


@pytest.mark.parametrize("has_photo", [True, False])
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "project-1.json",
            [{"annotations": [{"result": [{"from_name": "t", "value": {"brushlabels": []}}]}]}],
            "Label Studio.*Brush labels to COCO",
        ),
        ("min.json", [{"label": [{"polygonlabels": ["a"]}]}], "Label Studio.*COCO with Images"),
        ("task-1-annotation-1-by-1-tag-liquid-0.png", None, "Brush labels to COCO"),
        ("ds/ann/a.jpg.json", {"objects": [{"classTitle": "liquid"}]}, "Supervisely.*COCO"),
        ("via.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}, "VGG.*COCO"),
        (
            "annotations/default.json",
            {"categories": {}, "items": [{"annotations": [{"label_id": 0}]}]},
            "Datumaro.*COCO",
        ),
    ],
)
def test_an_unread_export_names_its_tool_and_one_to_use(tmp_path, name, content, words, has_photo):
    put(tmp_path / name, json.dumps(content) if content else MASK * 255)
    if has_photo:
        put(tmp_path / "ds/img/a.jpg", PHOTO)
    with pytest.raises(LqdmError, match=words):
        load(tmp_path)


@pytest.mark.parametrize(
    "pairs",
    [
        {"img001": "mask001", "img002": "mask002"},
        {"frame_7": "0007", "frame_10": "0010"},
        {"wet1": "wet1_gt", "dry1": "dry1_gt"},
        {"hall": "hall.jpg", "aisle": "mask_aisle"},
    ],
)
def test_masks_pair_by_number_or_by_the_rest_of_their_names(tmp_path, pairs):
    for index, (photo, mask) in enumerate(pairs.items()):
        put(tmp_path / f"images/{photo}.jpg", PHOTO)
        put(tmp_path / f"masks/{mask}.png", MASK * index)
    dataset = load(tmp_path)
    assert {e.photo.stem: e.labels.stem for e in dataset.entries} == pairs


def test_a_number_that_two_photos_share_pairs_neither(tmp_path):
    for name in ("images/left1.jpg", "images/right1.jpg", "images/left2.jpg"):
        put(tmp_path / name, PHOTO)
    for number in (1, 2):
        put(tmp_path / f"masks/m{number}.png", MASK)
    dataset = load(tmp_path)
    assert len(dataset) == 1 and "would both take it" in dataset.summary()


@pytest.mark.parametrize(
    ("colours", "rename"),
    [
        ([(0, 0, 0), RED, GREEN], {"#ff0000": "water", "#00FF00": "oil"}),
        ([WHITE, RED, GREEN], {"#ffffff": "background", "#ff0000": "water", "#00ff00": "oil"}),
        ([(0, 0, 0), (100,) * 3, (200,) * 3], {"#646464": "water", "#c8c8c8": "oil"}),
    ],
)
def test_a_colour_with_no_class_says_how_to_name_it(tmp_path, colours, rename):
    put(tmp_path / "images/a.jpg", PHOTO)
    put(tmp_path / "masks/a.png", np.array(colours, np.uint8)[mask_of("a")])
    with pytest.raises(LqdmError, match=r"--rename '#(00ff00|646464)=liquid'"):
        load(tmp_path)
    dataset = load(tmp_path, rename=rename)
    dataset.use_classes(exports.NAMES)
    assert np.array_equal(dataset[0].labels, mask_of("a"))
    with pytest.raises(LqdmError, match="it has the class 'water'"):
        load(tmp_path, rename=rename).use_classes(["background", "tea", "oil"])
