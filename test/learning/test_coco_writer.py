import json
from contextlib import closing

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from lqdm_core.common.files import writer_into
from lqdm_core.learning.data.writer import DatasetWriter

CLASSES = {"liquid": ["background", "water", "oil"], "floor": ["background", "floor"]}
PHOTO = np.zeros((120, 160, 3), np.uint8)


def written(folder, masks):
    with closing(DatasetWriter(writer_into(folder), CLASSES)) as writer:
        writer.add("lap/a", PHOTO, masks)


def read_back(path):
    coco = COCO(path)
    labels = np.zeros(PHOTO.shape[:2], np.uint8)
    for annotation in coco.anns.values():
        labels[coco.annToMask(annotation) > 0] = annotation["category_id"]
    return labels


def test_each_layer_gets_exact_masks_and_model_labelled_polygons_that_keep_holes(tmp_path):
    liquid, floor = np.zeros((2, 120, 160), np.uint8)
    liquid[20:50, :40] = 1
    liquid[70:, 100:] = 2
    floor[10:] = 1
    floor[30:70, 30:70] = 0
    floor[40:60, 40:60] = 1
    floor[80:100, 90:130] = 0
    written(tmp_path, {"liquid": liquid, "floor": floor})
    assert np.array_equal(Image.open(tmp_path / "floor_masks/lap/a.png"), floor)
    assert np.array_equal(read_back(tmp_path / "annotations/instances_liquid.json"), liquid)
    assert (read_back(tmp_path / "annotations/instances_floor.json") != floor).mean() < 0.01
    document = json.loads((tmp_path / "annotations/instances_floor.json").read_text())
    assert "model-labelled" in document["info"]["description"]
    assert (tmp_path / "images" / document["images"][0]["file_name"]).exists()
    # Label Studio takes no RLE, and makes a shape of each list.
    assert [(len(a["segmentation"]), a["iscrowd"]) for a in document["annotations"]] == [(1, 0)] * 2


@given(st.integers(0, 1000))
def test_polygons_stay_within_two_pixels_of_any_mask(tmp_path_factory, seed):
    field = cv2.resize(np.random.default_rng(seed).random((6, 8)), (160, 120), interpolation=2)
    mask = (field > 0.5).astype(np.uint8)
    folder = tmp_path_factory.mktemp("set")
    written(folder, {"floor": mask})
    wrong = read_back(folder / "annotations/instances_floor.json") != mask
    near_an_edge = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    assert not (wrong & ~near_an_edge).any() and wrong.mean() < 0.03
