import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from tiny import put, save_two_looks, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.geometry.camera import Camera
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.learning.evaluation import evaluate
from lqdm_core.segmentation.export import export_model
from lqdm_core.segmentation.models.spec import COLOUR_FIGURES, STARTERS, Kinds
from lqdm_core.segmentation.runtimes.kinds import KindsHead
from lqdm_core.segmentation.runtimes.marking import CloseUp
from lqdm_core.sim.drive import Drive

CLASSES = ["background", "liquid", "clear", "dark", "white", "coloured"]
LIQUIDS = {
    "clear": {"tint": (0.8, 0.8, 0.8)},
    "dark": {"tint": (0.1, 0.08, 0.05), "body": (0.006, 0.005, 0.004), "opacity": 1.5},
    "white": {"body": (0.85, 0.83, 0.75), "opacity": 1.5},
    "coloured": {"tint": (0.85, 0.7, 0.22)},
}
PHOTO = square()[0]


@pytest.fixture(scope="module")
def starter_kinds():
    return Segmenter.load("starter_kinds", "cpu")


def view_of(*spills):
    """Each spill is its kind, its place and its size. No image of this aisle was trained on."""
    drive = Drive(camera=Camera.from_field_of_view(320, 240, 70), distance=0)
    (tea,) = drive.scene.spills
    drive.scene.spills = [
        replace(tea, centre=place, size=size, **LIQUIDS[kind]) for kind, place, size in spills
    ]
    return drive.view(0)


def photo_of(*spills):
    return view_of(*spills).photo(np.random.default_rng(0), wear=0.5)


def kinds_in(labels):
    return [CLASSES[class_id] for class_id in np.unique(labels) if class_id]


@pytest.mark.parametrize("ahead", [1.2, 2.5])
@pytest.mark.parametrize("kind", LIQUIDS)
def test_it_names_the_very_pixels_that_the_starter_marks(kind, ahead, starter, starter_kinds):
    photo = photo_of((kind, (ahead, 0), 1.2))
    plain, named = starter(photo), starter_kinds(photo)
    assert kinds_in(named.labels) == [kind]
    assert np.array_equal(named.labels > 0, plain.labels)
    assert np.array_equal(named.confidence, plain.confidence)


def test_only_its_liquid_mask_has_more_classes(starter, starter_kinds):
    assert starter_kinds.class_names == starter_kinds.classes_of("liquid") == CLASSES
    assert starter_kinds.classes_of("glass") == starter.classes_of("glass")
    assert STARTERS["starter_kinds"].stat().st_size < 1e6


def test_two_spills_in_one_frame_each_get_their_own_kind(starter_kinds):
    labels = starter_kinds(photo_of(("clear", (1.5, 0.5), 0.8), ("dark", (1.5, -0.5), 0.8))).labels
    assert [kinds_in(half) for half in np.hsplit(labels, 2)] == [["clear"], ["dark"]]


def test_water_with_oil_in_it_is_not_clear(starter_kinds):
    labels = starter_kinds(photo_of(("clear", (1.5, 0), 1.4), ("dark", (1.5, 0), 0.35))).labels
    assert labels.any() and "clear" not in kinds_in(labels)


def test_a_camera_with_no_colour_calls_nothing_clear(starter_kinds):
    grey = photo_of(("coloured", (1.2, 0), 1.2))[..., [1, 1, 1]]
    assert kinds_in(starter_kinds(grey).labels) == ["liquid"]


def test_a_dry_frame_never_reaches_the_head(starter_kinds, monkeypatch):
    monkeypatch.setattr(starter_kinds.backend.second, "look", None)
    assert not starter_kinds(photo_of()).labels.any()


def test_labels_that_say_only_liquid_score_all_kinds_as_that(starter_kinds, tmp_path):
    view = view_of(("dark", (1.2, 0), 1.2))
    put(tmp_path / "images/a.png", view.photo(np.random.default_rng(0)))
    put(tmp_path / "masks/a.png", view.liquid)
    put(tmp_path / "classes.txt", "background\nliquid")
    scores = evaluate(starter_kinds, Dataset(DatasetSource(path=tmp_path), "val")).groups["all"]
    assert scores.summary()["mean_iou"] > 0.7


def tiny_kinds(features, bias=(0, 0), gain=0.0, min_probability=0.6):
    """The second kind's logit is `gain` times the sum of the features."""
    weight = np.zeros((2, COLOUR_FIGURES + 1))
    weight[1, -1] = gain
    return Kinds(
        min_probability={"clear": min_probability, "dark": min_probability},
        projection=[[1.0] * features],
        layers=[{"weight": weight.tolist(), "bias": bias}],
    )


@pytest.mark.parametrize(("bias", "kind"), [(1.0, "clear"), (0.3, "liquid"), (-1.0, "dark")])
def test_a_spill_is_liquid_unless_the_head_is_sure_and_has_seen_it(bias, kind):
    labels = np.zeros((48, 64), np.uint8)
    labels[4:12, 4:12] = labels[40:, 50:] = 1
    close_up = CloseUp((0, 0, 0.5), PHOTO, None, np.ones((3, 4, 5), np.float32))
    named = KindsHead(tiny_kinds(5, (bias, 0)))(labels, close_up)
    assert (kinds_in(named[:24]), kinds_in(named[24:])) == ([kind], ["liquid"])
    close_up.features[0, 0] = np.nan
    assert kinds_in(KindsHead(tiny_kinds(5, (bias, 0)))(labels, close_up)) == ["liquid"]


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_an_export_holds_the_head_and_gives_it_the_same_features(name, tmp_path):
    kinds = tiny_kinds(64, gain=1e3)
    model = save_two_looks(tmp_path, kinds=kinds, marking={"threshold": 0.2})[0]
    export_model(model, tmp_path / name, [PHOTO], (64, 48), "cpu")
    source, copy = (Segmenter.load(file, "cpu", "float32") for file in (model, tmp_path / name))
    assert copy.class_names == CLASSES[:4] and copy(PHOTO).labels.max() > 1
    features = (each.backend.second.look(PHOTO).features for each in (source, copy))
    np.testing.assert_allclose(*features, atol=1e-3)
    with safe_open(model, "numpy") as file:
        assert file.metadata()["format_version"] == "4"


def test_a_damaged_head_is_named(tmp_path):
    head = json.loads(STARTERS["starter_kinds"].read_bytes())
    del head["layers"][0]["bias"][0]
    with pytest.raises(LqdmError, match=r"k\.json is damaged.*do not fit"):
        Segmenter.load(put(tmp_path / "k.json", json.dumps(head)), "cpu")
