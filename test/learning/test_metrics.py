import json

import numpy as np
import pytest
import tiny
from PIL import Image

from lqdm_core.learning.data.dataset import Sample
from lqdm_core.learning.evaluation import wrong_share
from lqdm_core.learning.metrics import Scores
from lqdm_core.learning.train.recipe import load_recipe
from lqdm_core.learning.train.run import train
from lqdm_core.segmentation.models.model_file import save_model


def score(names, *pairs):
    scores = Scores(names)
    for predicted, truth, *regions in pairs:
        scores.update(np.array(predicted, np.uint8), np.array(truth, np.uint8), *regions)
    return {name: value.tolist() for name, value in scores.compute().items()}


def test_the_papers_metrics_on_a_case_worked_out_in_fractions():
    got = score(
        ["background", "things", "stuff"],
        ([[1, 1, 0, 2, 0, 1, 0, 0, 2]], [[1, 1, 1, 1, 0, 0, 0, 0, 255]]),
        ([[2, 2, 2, 0]], [[2, 2, 0, 0]]),
    )
    # things: TP 2, FN 2, FP 1. stuff: TP 2, FN 0, FP 2.
    assert got["class_iou"][1:] == pytest.approx([2 / 5, 2 / 4])
    assert got["mean_iou"] == pytest.approx(0.45)
    assert got["mean_accuracy"] == pytest.approx((2 / 4 + 1) / 2)
    assert got["mean_precision"] == pytest.approx((2 / 3 + 2 / 4) / 2)
    assert got["mean_f1"] == pytest.approx((4 / 7 + 4 / 6) / 2)
    assert got["pixel_accuracy"] == pytest.approx(4 / 6)
    assert got["mae"] == pytest.approx((3 / 8 + 2 / 4) / 2)
    # Each class is in one photo: 1 - (2/4 + 3/4) / 2, and 1 - (2/2 + 1/2) / 2.
    assert got["class_ber"][1:] == pytest.approx([0.375, 0.25])
    assert got["mean_ber"] == pytest.approx(0.3125)


def test_an_absent_class_stays_out_of_the_means_and_ade20k_counts_class_0():
    pair = ([[0, 1, 1, 1]], [[0, 0, 1, 1]])
    assert score(["background", "a", "b"], pair)["mean_iou"] == pytest.approx(2 / 3)
    assert score(["wall", "sky"], pair)["mean_iou"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_the_robot_metrics_at_their_thresholds():
    truth, predicted, two, three = np.zeros((4, 10, 100), np.uint8)
    truth[0], truth[5] = 1, 1
    predicted[0, :15], predicted[5, :14], predicted[9, :20] = 1, 1, 1
    two[0, :2], three[0, :3] = 1, 1
    got = score(["background", "liquid"], (predicted, truth), (two, 0 * truth), (three, 0 * truth))
    assert (got["hit_rate"], got["stray_area"], got["false_alarms"]) == pytest.approx(
        (0.5, 0.02, 0.5)
    )


def test_evaluate_gives_hits_by_the_size_of_the_spill(lqdm, tmp_path, spill_photo, spill_view):
    truth = (spill_view.liquid > 0).astype(np.uint8)
    truth[:20, :40], truth[:40, -60:] = 1, 1  # nothing is there: 0.26% and 0.78% of the photo
    tiny.put(tmp_path / "set/images/a.png", spill_photo)
    tiny.put(tmp_path / "set/masks/a.png", truth)
    status, text = lqdm("evaluate", "set", "--json", "r.json")
    sizes = json.loads((tmp_path / "r.json").read_text())["all"]["hits_by_size"]
    assert sizes["under 0.5%"] == sizes["0.5% to 2%"] == {"spills": 1, "hits": 0}
    assert sizes["2% to 8%"]["hits"] + sizes["over 8%"]["hits"] == 1
    assert status == 0 and "under 0.5% 1 0.00" in " ".join(text.split())


def test_touching_polygons_are_separate_spills():
    left, right = np.array([[[1, 1, 0, 0]], [[0, 0, 1, 1]]], bool)
    assert score(["background", "a"], (left, left | right, [left, right]))["hit_rate"] == 0.5


def test_evaluate_prints_the_tables_and_writes_json_and_the_worst_cases(
    lqdm, tmp_path, tiny_glass_model
):
    tiny.trans10k(tmp_path / "set")
    status, text = lqdm(
        "evaluate", "set", "--split", "test", "--model", tiny_glass_model, "--json", "r.json"
    )
    assert status == 0 and all(
        word in text for word in ("things", "stuff", "easy", "hard", "mBER", "MAE")
    )
    result = json.loads((tmp_path / "r.json").read_text())
    assert [result[group]["photos"] for group in ("all", "easy", "hard")] == [4, 2, 2]
    assert (
        set(result["hard"]["classes"]) == {"things", "stuff"}
        and result["all"]["false_alarms"] is None
    )
    assert Image.open(tmp_path / "r_worst.jpg").size == (1280, 480)


def test_synth_writes_a_repeatable_dataset_that_evaluate_reads(lqdm, tmp_path):
    for out in ("a", "b"):
        assert (
            lqdm(
                "synth", "--out", out, "--count", 3, "--size", "160x120", "--wet", 1, "--glass", 1
            )[0]
            == 0
        )
    files = [path.relative_to(tmp_path / "a") for path in (tmp_path / "a").rglob("0*")]
    assert len(files) == 18 and all(
        (tmp_path / "a" / f).read_bytes() == (tmp_path / "b" / f).read_bytes() for f in files
    )
    assert lqdm("evaluate", "a", "--split", "all", "--json", "r.json")[0] == 0
    assert json.loads((tmp_path / "r.json").read_text())["all"]["spills"] >= 2


def test_with_boxes_a_missed_spill_is_a_worse_case_than_a_large_one_that_was_found():
    large, small = np.zeros((2, 10, 10), np.uint8)
    large[:8], small[0] = 1, 1
    found = np.zeros_like(large)
    found[:2] = 1
    shares = [
        wrong_share(Sample("a", None, box, [box > 0]), predicted, boxes=True)
        for box, predicted in ((large, found), (small, np.zeros_like(small)))
    ]
    assert shares == [0, 0.1]


def test_each_spill_counts_under_the_class_that_most_of_its_marks_have():
    truth = np.uint8([[1, 1, 1, 2, 2, 2, 0, 2, 2, 0, 2, 2]])  # the first oil touches the water
    predicted = np.uint8([[1, 1, 2, 0, 1, 0, 0, 2, 2, 1, 0, 0]])
    scores = Scores(["background", "water", "oil", "milk"])
    scores.update(predicted, truth)
    assert scores.calls() == {
        "water": {"background": 0, "water": 1, "oil": 0, "milk": 0},
        "oil": {"background": 1, "water": 1, "oil": 1, "milk": 0},
    }
    assert scores.summary()["right_class"] == pytest.approx(2 / 3)


@pytest.fixture
def all_is_water(tmp_path):
    spec = tiny.tiny_spec(tiny.TRANSLAB, ["background", "water", "oil"], "squeeze")
    network = tiny.tiny_network(spec)
    network.classify[2].bias.data[1] = 1e3
    save_model(tmp_path / "m.safetensors", spec, network)
    tiny.squares(tmp_path / "set", 3, class_id=2)
    tiny.put(tmp_path / "set/classes.txt", "background\nwater\noil")
    return tmp_path / "m.safetensors"


def test_evaluate_shows_that_oil_is_called_water(lqdm, all_is_water, tmp_path):
    text = " ".join(lqdm("evaluate", "set", "--model", all_is_water, "--json", "r.json")[1].split())
    assert "hit rate (of 3 spills) 100.00 % right class (of the spills found) 0.00 %" in text
    assert "labelled called water called oil missed oil 3 0 0" in text
    confusion = json.loads((tmp_path / "r.json").read_text())["all"]["confusion"]
    assert confusion == {"oil": {"background": 0, "water": 3, "oil": 0}}


def test_so_does_the_table_that_ends_a_fine_tuning(all_is_water, tmp_path, capsys):
    overrides = [f"init={all_is_water}", f"data.root={tmp_path / 'set'}", f"out={tmp_path}"]
    overrides += ["trainer.steps=1", "keep_knowledge=false", "data.workers=0", "data.cache=null"]
    train(load_recipe(tiny.ROOT / "training/configs/finetune.yaml", overrides))
    text = " ".join(capsys.readouterr().out.split())
    assert "hit_rate - 1.000" in text and "right_class - 0.000" in text
    assert "oil called water - 1.000" in text
