import json
import shutil
import zipfile

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco
from tiny import put, square

from lqdm_core import LqdmError
from lqdm_core.common.media.drawing import PALETTE
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.learning.data.formats.coco import parse_annotation
from lqdm_core.learning.data.formats.yolo import parse_line

PHOTO = square()[0]
MASK = np.zeros((48, 64), np.uint8)
MASK[12:36, 16:48] = 1
POLYGON = "0 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75"


def load(path, split="train", **options):
    return Dataset(DatasetSource(path=path, **options), split)


def zipped(folder):
    archive = shutil.make_archive(str(folder.parent / "download"), "zip", folder)
    with zipfile.ZipFile(archive, "a") as file:
        for name in file.namelist():
            if not name.endswith("/"):
                file.writestr(f"__MACOSX/{name}", "junk")
        file.writestr(".DS_Store", "junk")
    return folder.parent / "download.zip"


@pytest.mark.parametrize("pack", [lambda folder: folder, zipped], ids=["unpacked", "zipped"])
@pytest.mark.parametrize(
    ("name", "classes", "ids"),
    [("lqds", 15, {0, 6}), ("ade20k", 150, {149, 255}), ("trans10k", 3, {0, 1, 2})],
)
def test_the_papers_datasets_are_read_as_downloaded(tmp_path, pack, name, classes, ids):
    path = pack(getattr(tiny, name)(tmp_path / "set"))
    for split in ("train", "val"):
        dataset = load(path, split)
        assert (dataset.layout.format, len(dataset), len(dataset.class_names)) == (name, 4, classes)
        assert {int(i) for sample in dataset for i in np.unique(sample.labels)} == ids
        assert not dataset.left_out


def test_trans10k_as_three_archives_has_easy_and_hard(tmp_path):
    unpacked = tiny.trans10k(tmp_path / "unpacked")
    for split in ("train", "validation", "test"):
        shutil.make_archive(str(tmp_path / "Trans10K" / split), "zip", unpacked, split)
    assert [s.group for s in load(tmp_path / "Trans10K", "test")] == [
        "easy",
        "easy",
        "hard",
        "hard",
    ]


def test_a_users_list_makes_the_hard_set(tmp_path):
    listed = put(tmp_path / "hard.txt", "\ufeff1.jpg\r\n\r\n3\r\n")
    dataset = load(tiny.lqds(tmp_path / "set"), "val", hard_list=listed)
    assert [sample.group for sample in dataset] == ["easy", "hard", "easy", "hard"]


def palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([255, 255, 255, 0, 0, 0])  # colours that would read the other way round
    return image


@pytest.mark.parametrize(
    "saved",
    [
        MASK,
        MASK * 255,
        MASK.astype(bool),
        MASK.astype(np.uint16),
        palette(MASK),
        np.dstack([MASK] * 3),
        np.dstack([MASK * 255] * 3),
        np.dstack([MASK * 128, 0 * MASK, 0 * MASK]),
        np.dstack([0 * MASK + 255] * 3 + [MASK * 255]),
        PALETTE[MASK],
    ],
)
def test_a_mask_as_people_save_it_reads_as_the_clean_one(tmp_path, saved):
    put(tmp_path / "Images/Sol mouillé.JPG", PHOTO, format="JPEG")
    put(tmp_path / "Masks/Sol mouille\u0301.PNG", saved, format="PNG")
    assert np.array_equal(load(tmp_path)[0].labels, MASK)


def test_255_is_unlabelled_beside_real_ids(tmp_path):
    mask = MASK.copy()
    mask[:4] = 255
    put(tmp_path / "images/a.png", PHOTO)
    put(tmp_path / "masks/a.png", mask)
    assert np.array_equal(load(tmp_path)[0].labels, mask)


@pytest.mark.parametrize("mask_is_upright", [True, False])
def test_a_mask_stays_on_its_photo_whatever_the_exif_rotation(tmp_path, mask_is_upright):
    photo, mask = square()
    exif = Image.Exif()
    exif[0x0112] = 6
    put(tmp_path / "images/a.png", photo, exif=exif)
    put(tmp_path / "masks/a.png", np.rot90(mask, -1).copy() if mask_is_upright else mask)
    sample = load(tmp_path)[0]
    assert np.array_equal(sample.rgb[..., 0] == 230, sample.labels)


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_yolo_with_or_without_crlf_a_bom_and_blank_lines(tmp_path, save):
    for name in ("wet", "dry"):
        put(tmp_path / f"train/images/{name}.jpg", PHOTO)
    put(tmp_path / "train/labels/wet.txt", save(POLYGON + "\n"))
    put(tmp_path / "data.yaml", save("names:\n  0: no\n"))
    dataset = load(tmp_path)
    assert dataset.class_names == ["background", "no"]
    assert not dataset[0].labels.any() and np.array_equal(dataset[1].labels, MASK)
    assert "1 with no labels" in dataset.summary() and "no 12.5%" in dataset.summary()


def coco_file(segmentation, category=7):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "photos\\a.jpg", "height": 48, "width": 64}],
            "categories": [
                {"id": 0, "name": "all"},
                {"id": 7, "name": "oil", "supercategory": "all"},
            ],
            "annotations": [
                {"id": 5, "image_id": 1, "category_id": category, "segmentation": segmentation}
            ],
        },
        indent=1,
    )


@pytest.mark.parametrize(
    "segmentation",
    [
        [[16, 12, 48, 12, 48, 36, 16, 36]],
        {"size": [48, 64], "counts": coco.encode(np.asfortranarray(MASK))["counts"].decode()},
        {"size": [48, 64], "counts": [16 * 48 + 12, *[24] * 63, 12 + 16 * 48]},
    ],
    ids=["polygon", "RLE", "plain RLE"],
)
def test_coco(tmp_path, segmentation):
    put(tmp_path / "train2017/a.jpg", PHOTO)
    put(
        tmp_path / "annotations/instances_train2017.json",
        "\ufeff" + coco_file(segmentation).replace("\n", "\r\n"),
    )
    dataset = load(tmp_path)
    assert dataset.class_names == ["background", "oil"] and np.array_equal(dataset[0].labels, MASK)


def test_coco_with_sizes_as_text_and_spaces_round_a_name(tmp_path):
    content = json.loads(coco_file([[16, 12, 48, 12, 48, 36, 16, 36]]))
    content["images"][0] |= {"width": "64", "height": "48"}
    put(tmp_path / "train/a.jpg", PHOTO)
    put(tmp_path / "train/labels.json", json.dumps(content).replace('"oil"', '" oil\\n"'))
    dataset = load(tmp_path)
    assert dataset.class_names == ["background", "oil"] and np.array_equal(dataset[0].labels, MASK)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("masks/train/1.png", MASK[:40], r"1\.png: labels are 64 x 40"),
        ("masks/train/1.png", MASK * 99, r"1\.png: unknown id 99"),
        ("masks/train/1.png", np.dstack((MASK * 9, MASK, MASK)), r"1\.png: unknown colour #090101"),
        ("masks/train/1.png", "junk", r"1\.png: not a readable image"),
    ],
)
def test_bad_labels_are_named_and_can_be_left_out(tmp_path, name, content, words):
    put(tiny.squares(tmp_path) / name, content)
    with pytest.raises(LqdmError, match=words):
        load(tmp_path)
    assert len(load(tmp_path, skip_bad_labels=True)) == 5


def test_photos_that_cannot_be_used_are_left_out_with_the_reason(tmp_path):
    tiny.squares(tmp_path)
    put(tmp_path / "images/train/0.jpg", "junk")
    put(tmp_path / "images/train/1.png", PHOTO)
    (tmp_path / "masks/train/2.png").unlink()
    summary = load(tmp_path).summary()
    for words in ("3 photos", "0.jpg: not a readable", "would both take", "2.jpg: has no PNG mask"):
        assert words in summary


def test_a_missing_split_a_truncated_archive_and_a_zip_bomb_are_named(tmp_path):
    archive = zipped(tiny.squares(tmp_path / "set", splits=["train"]))
    with pytest.raises(LqdmError, match=r"no 'val' split \(it has: train"):
        load(archive, "val")
    (tmp_path / "cut.zip").write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(LqdmError, match=r"cut\.zip is truncated"):
        load(tmp_path / "cut.zip")
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("images/a.png", bytes(110 << 20))
    with pytest.raises(LqdmError, match="expands over"):
        load(tmp_path / "bomb.zip")


def test_classes_go_to_a_models_by_name_and_strangers_are_not_guessed(tmp_path):
    put(tiny.squares(tmp_path, class_id=2) / "classes.txt", "background\nperson\noil\n")
    dataset = load(tmp_path)
    dataset.use_classes(["background", "Oil", "person"])
    assert dataset[0].labels.max() == 1
    with pytest.raises(LqdmError, match="has the class 'oil'"):
        load(tmp_path).use_classes(["background", "liquid"])
    dataset = load(tmp_path, rename={"oil": "liquid", "*": "background"})
    dataset.use_classes(["background", "liquid"])
    assert dataset[0].labels.max() == 1


def test_unnamed_yolo_classes_all_count_as_a_models_only_one_and_the_summary_says_so(tmp_path):
    put(tmp_path / "images/a.png", PHOTO)
    put(tmp_path / "labels/a.txt", f"4{POLYGON[1:]}")
    dataset = load(tmp_path)
    dataset.use_classes(["background", "liquid"])
    assert np.array_equal(dataset[0].labels, MASK) and "all count as liquid" in dataset.summary()


@given(
    st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(1, 20)] * 2),
    st.sampled_from([" ", "\t", "  "]),
)
def test_a_yolo_box_covers_exactly_its_pixels(box, gap):
    x, y, w, h = box
    line = gap.join(map(str, [3, (x + w / 2) / 64, (y + h / 2) / 48, w / 64, h / 48]))
    shape = parse_line(line)
    assert (
        shape.code == 3
        and shape.raster(48, 64).sum() == shape.raster(48, 64)[y : y + h, x : x + w].sum() == w * h
    )


@given(
    st.lists(
        st.sampled_from(["0", "1", "0.5", "0.25", "-1", "nan", "1e9", "0,5", "x", "\n"]),
        max_size=12,
    )
)
def test_any_yolo_text_is_read_or_refused_by_line(tmp_path_factory, words):
    root = tmp_path_factory.mktemp("set")
    put(root / "images/a.png", PHOTO)
    put(root / "labels/a.txt", " ".join(words))
    try:
        assert load(root)[0].labels.shape == MASK.shape
    except LqdmError as error:
        assert "a.txt, line" in str(error)


NUMBERS = st.lists(st.one_of(st.integers(-5, 20), st.floats()), max_size=10)


@given(
    st.one_of(
        st.none(),
        NUMBERS,
        st.lists(NUMBERS, max_size=3),
        st.fixed_dictionaries({"size": st.just([8, 8]), "counts": NUMBERS}),
    )
)
def test_any_coco_segmentation_is_read_or_refused_by_name(tmp_path_factory, segmentation):
    root = tmp_path_factory.mktemp("set")
    put(root / "a.jpg", PHOTO)
    put(root / "a.json", coco_file(segmentation))
    try:
        assert load(root)[0].labels.shape == MASK.shape
    except LqdmError as error:
        assert "a.json, annotation 5" in str(error) or "a.json, a.jpg" in str(error)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_an_rle_decodes_as_pycocotools_does_and_is_refused_when_cut(seed, cut):
    mask = np.kron(np.random.default_rng(seed).random((6, 8)) < 0.3, np.ones((40, 5), np.uint8))
    counts = coco.encode(np.asfortranarray(mask))["counts"].decode()
    whole = parse_annotation({"segmentation": {"size": mask.shape, "counts": counts}}, 1)
    assert np.array_equal(whole.raster(*mask.shape), mask)
    with pytest.raises(ValueError, match="cut short"):
        parse_annotation({"segmentation": {"size": mask.shape, "counts": counts[:-cut]}}, 1)
