"""Each tool's export gives the clean dataset's masks, and no label goes missing unsaid."""

import json
import os
import shutil
from contextlib import closing
from functools import partial

import exports
import numpy as np
import pytest
import tiny
from exports import NAMES, PHOTO, mask_of
from PIL import Image
from tiny import put

from lqdm_core import LqdmError
from lqdm_core.common.files import writer_into
from lqdm_core.common.media.drawing import save_mask
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.learning.data.writer import DatasetWriter

MASK = np.minimum(mask_of("a"), 1)
EXPORTS = {
    "masks": exports.masks,
    "masks twice the size": partial(exports.masks, scale=2),
    "masks half the size": partial(exports.masks, scale=0.5),
    "Roboflow masks": exports.roboflow_masks,
    "Roboflow YOLO": exports.yolo,
    "Darknet": partial(exports.yolo, photo="{split}/{name}.jpg", text="{split}/{name}.txt"),
    "YOLO that counts background": partial(exports.yolo, first=0),
    "Roboflow COCO": exports.coco,
    "COCO ids as text": partial(exports.coco, refer=str),
    "COCO normalised": partial(exports.coco, outline=lambda p: [(p / (64, 48)).ravel().tolist()]),
    "COCO pairs": partial(exports.coco, outline=lambda points: points.tolist()),
    "COCO lists of pairs": partial(exports.coco, outline=lambda points: [points.tolist()]),
    "COCO flat": partial(exports.coco, outline=lambda points: points.ravel().tolist()),
    "Label Studio": exports.label_studio,
    "LabelMe": exports.labelme,
    "LabelMe embedded": partial(exports.labelme, embedded=True),
    "LabelMe masks": partial(exports.labelme, painted=True),
    "LabelMe VOC": partial(exports.voc_masks, indexed=True),
    "CVAT XML": exports.cvat_xml,
    "CVAT XML masks": partial(exports.cvat_xml, painted=True),
    "CVAT segmentation mask": exports.voc_masks,
    "Roboflow VOC": exports.voc_xml,
}


def load(path, split="train", **options):
    return Dataset(DatasetSource(path=path, **options), split)


def edit(path, old, new):
    assert old in path.read_text()
    put(path, path.read_text().replace(old, new))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_each_format_gives_the_masks_of_the_clean_dataset(tmp_path, export, zipped):
    path = tmp_path / "set"
    export(path)
    if zipped:  # and as Windows saves text
        for file in path.rglob("*"):
            if file.is_file() and file.suffix not in (".jpg", ".png"):
                put(file, "\ufeff" + file.read_text().replace("\n", "\r\n"))
        path = shutil.make_archive(str(tmp_path / "export"), "zip", path)
    for split, names in (("train", ["a", "b c", "dry"]), ("val", ["d"])):
        dataset = load(path, split)
        dataset.use_classes(NAMES)
        assert [entry.photo.stem for entry in dataset.entries] == names
        assert not dataset.left_out and not dataset.has_boxes
        for name, sample in zip(names, dataset, strict=True):
            assert np.array_equal(sample.labels, mask_of(name)) and sample.rgb.shape == PHOTO.shape


@pytest.mark.parametrize("name", [name for name in EXPORTS if "embedded" not in name])
def test_labels_that_lost_their_photo_are_named(tmp_path, name):
    EXPORTS[name](tmp_path)
    next(tmp_path.rglob("b c.jpg")).unlink()
    dataset = load(tmp_path)
    assert len(dataset) == 2 and "no photo goes with" in dataset.summary()
    assert "b c" in dataset.summary()


@pytest.mark.parametrize("name", ["Roboflow COCO", "LabelMe", "CVAT XML", "Roboflow VOC"])
def test_a_photo_that_no_labels_mention_is_not_taken_for_dry(tmp_path, name):
    EXPORTS[name](tmp_path)
    put(tmp_path / "train/new.jpg", PHOTO)
    assert load(tmp_path).left_out == ["train/new.jpg: no labels mention it"]


@pytest.mark.parametrize("stray", ["train/labels/a.jpg.txt", "val/labels/a.txt", "train/a.csv"])
def test_a_yolo_photo_whose_labels_went_astray_is_not_taken_for_dry(tmp_path, stray):
    exports.yolo(tmp_path)
    (tmp_path / "train/labels/a.txt").rename(tmp_path / stray)
    dataset = load(tmp_path)
    assert len(dataset) == 2 and f"{stray} may be them" in dataset.summary()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0.xml", "<annotation/>"),
        ("_annotations.csv", "filename,xmin"),
        ("export.json", "[]"),
        ("boxes.txt", "0.jpg 10,10,20,20,0"),
        ("classes.txt", "oil"),
        ("glass_masks/0.png", MASK),
        ("ground_truth/0.jpg", MASK * 255),
        ("0_label.jpg", MASK * 255),
        ("painted/first.png", MASK * 255),
    ],
)
def test_one_file_like_labels_keeps_a_folder_from_passing_for_dry(tmp_path, name, content):
    for index in range(8):
        put(tmp_path / f"unlabelled/{index}.png", PHOTO)
    put(tmp_path / "README.txt", "Taken on the night shift")
    assert load(tmp_path).layout.format == "dry"
    put(tmp_path / name, content)
    with pytest.raises(LqdmError, match=f"seems to hold labels, such as {name}"):
        load(tmp_path)
    assert load(tmp_path, format="dry").layout.format == "dry"


@pytest.mark.parametrize(
    ("export", "file", "old", "new", "words"),
    [
        ("Roboflow YOLO", "classes.txt", "water", "background\nwater", "no background class"),
        ("Roboflow YOLO", "classes.txt", "\noil", "", "a.txt, line 2: unknown class id 1"),
        ("masks", "classes.txt", "background\n", "", "its first class is 'water'"),
        ("masks", "classes.txt", "oil", "oil\x1b[2J", r"'oil\\x1b\[2J' .* control character"),
        ("Roboflow YOLO", "classes.txt", "oil", "oil\x07", "control character"),
        ("LabelMe", "train/a.json", "oil", "oil\\u001b", "a.json, shape 2: .* control character"),
        ("LabelMe", "train/a.json", "polygon", "linestrip", "a linestrip has no area"),
        ("LabelMe", "train/a.json", "}]", "", "a.json: not valid JSON"),
        ("Roboflow masks", "val/_classes.csv", "oil", "milk", "list different classes"),
        ("Roboflow COCO", "train/_annotations.coco.json", '"image_id": 1', '"image_id": 9', "id 9"),
        ("Roboflow COCO", "train/_annotations.coco.json", "b c.jpg", "a.jpg", "labelled twice"),
        ("Roboflow VOC", "train/a.xml", "</annotation>", "", "a.xml: not valid XML"),
        ("CVAT XML", "annotations.xml", "<polygon", "<polyline", "a polyline has no area"),
        ("CVAT XML", "annotations.xml", "<version>", "<track/><version>", "CVAT for images"),
        ("CVAT XML masks", "annotations.xml", "0, 64", "0, 6", "RLE is cut short"),
        ("CVAT segmentation mask", "labelmap.txt", "51,221", "52,221", "unknown colour #33ddff"),
        ("CVAT segmentation mask", "labelmap.txt", "128,128,128", "0,0,0", "has that colour"),
    ],
)
def test_doubtful_labels_stop_the_run_and_say_why(tmp_path, export, file, old, new, words):
    EXPORTS[export](tmp_path)
    edit(tmp_path / file, old, new)
    with pytest.raises(LqdmError, match=words):
        load(tmp_path)


def test_a_labelmap_with_no_colours_means_vocs_own(tmp_path):
    put(tmp_path / "JPEGImages/a.jpg", PHOTO)
    put(tmp_path / "labelmap.txt", "background:::\nwater:::\noil:::")
    colours = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
    put(tmp_path / "SegmentationClass/a.png", colours[mask_of("a")])
    assert np.array_equal(load(tmp_path)[0].labels, mask_of("a"))


def test_two_formats_in_one_folder_are_a_question(tmp_path):
    exports.masks(tmp_path)
    exports.cvat_xml(tmp_path)
    with pytest.raises(LqdmError, match="labels as masks and cvat: say which"):
        load(tmp_path)
    assert [len(load(tmp_path, format=format)) for format in ("masks", "cvat")] == [3, 3]


def test_cvats_ellipses_turned_boxes_erasers_and_tags(tmp_path):
    put(tmp_path / "images/a.jpg", PHOTO)
    put(
        tmp_path / "annotations.xml",
        """<annotations><image name="a.jpg" width="64" height="48"><tag label="night"/>
        <ellipse label="oil" cx="16" cy="24" rx="20" ry="5" rotation="90"/>
        <box label="water" xtl="33" ytl="22" xbr="63" ybr="26" rotation="45"/>
        <polygon label="background" points="0,20;30,20;30,28;0,28" z_order="1"/>
        </image></annotations>""",
    )
    dataset = load(tmp_path)
    labels = dataset[0].labels
    assert [labels[at] for at in ((6, 16), (24, 16), (32, 56), (16, 56))] == [1, 0, 2, 0]
    assert dataset.has_boxes and "tag 'night'" in dataset.summary()


def test_lqds_is_read_as_its_authors_read_it(tmp_path):
    import torch

    mask = np.random.default_rng(0).integers(0, 18, (31, 50), np.uint8)
    colour = np.dstack((mask, mask + 1, 0 * mask))
    put(tiny.lqds(tmp_path) / "Liquid/annotations/training/0.png", colour)
    expected = torch.nn.functional.interpolate(torch.tensor(mask)[None, None], (48, 64))[0, 0]
    assert np.array_equal(load(tmp_path)[0].labels, np.where(expected > 14, 255, expected))


def test_255_in_a_two_class_mask_is_white_only_where_nothing_says_otherwise(tmp_path):
    for split in ("train", "val"):
        put(tmp_path / f"images/{split}/a.jpg", PHOTO)
        put(tmp_path / f"masks/{split}/a.png", MASK * 255)
    assert np.array_equal(load(tmp_path)[0].labels, MASK)
    put(tmp_path / "masks/val/a.png", MASK)
    with pytest.raises(LqdmError, match="some masks mark with 1 and others with 255"):
        load(tmp_path)
    put(tmp_path / "masks/classes.txt", "background\nglass")
    assert np.array_equal(load(tmp_path)[0].labels, MASK * 255)
    for split in ("train", "val"):  # our own palette shows 255 as grey
        save_mask(tmp_path / f"masks/{split}/a.png", MASK * 255)
    assert np.array_equal(load(tmp_path)[0].labels, MASK * 255)


def test_one_layers_labels_never_stand_in_for_anothers(tmp_path):
    put(tiny.squares(tmp_path) / "classes.txt", "glass")
    with pytest.raises(LqdmError, match="has the class 'glass'"):
        load(tmp_path).use_classes(["background", "liquid"])


def test_our_own_dataset_reads_as_its_masks_until_its_coco_is_corrected(tmp_path):
    floor = np.zeros_like(MASK)
    floor[30:, 20:40] = 1  # smaller than the spill, and partly under it
    masks = {"liquid": MASK, "floor": floor}
    classes = {layer: ["background", layer] for layer in masks}
    with closing(DatasetWriter(writer_into(tmp_path), classes)) as writer:
        writer.add("a", PHOTO, masks)
    assert load(tmp_path).layout.format == "masks"
    assert np.array_equal(load(tmp_path, mask_folder="floor_masks")[0].labels, floor)

    document = json.loads((tmp_path / "annotations/instances_liquid.json").read_text())
    document["annotations"][0]["segmentation"] = [[16, 12, 48, 12, 48, 40, 16, 40]]
    masks["liquid"] = MASK | np.roll(MASK, 4, axis=0)
    put(tmp_path / "corrected.json", json.dumps(document))
    with pytest.raises(LqdmError, match="masks and coco"):
        load(tmp_path)
    for layer, mask in masks.items():
        dataset = load(tmp_path, format="coco")
        dataset.use_classes(classes[layer])
        assert np.array_equal(dataset[0].labels, mask)


def test_file_names_that_are_not_utf8_are_evaluated(lqdm, tmp_path, tiny_model):
    root = tmp_path / os.fsdecode(b"entrep\xf4t")
    name = os.fsdecode(b"caf\xe9")
    put(root / f"images/{name}.jpg", PHOTO)
    put(root / f"masks/{name}.png", MASK)
    put(root / f"masks/{name}\x1b[2J.png", MASK)
    status, text = lqdm("evaluate", root, "--model", tiny_model, "--json", "scores.json")
    assert status == 0 and "1 photos, masks layout" in text and "\x1b" not in text
    assert json.loads((tmp_path / "scores.json").read_text())["dataset"] == str(root)
    assert Image.open(tmp_path / "scores_worst.jpg").width
