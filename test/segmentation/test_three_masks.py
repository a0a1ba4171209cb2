import json

import numpy as np
import pytest
from tiny import LQDM_HEADS, put, save_tiny, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.learning.metrics import Scores
from lqdm_core.segmentation.models.model_file import load_model, save_model
from lqdm_core.segmentation.models.spec import Marking
from lqdm_core.segmentation.runtimes.marking import weigh
from lqdm_core.segmentation.segmenter import LayerModels

PHOTO = square()[0]


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("trio") / "trio.safetensors", LQDM_HEADS)


def test_a_file_that_serves_three_layers_runs_its_backbone_once(trio, tiny_glass_model):
    models = LayerModels.load({"liquid": trio, "glass": tiny_glass_model, "floor": trio}, "cpu")
    passes = []
    backend = models.segmenters["floor"].backend
    backend.run = lambda *arguments, run=backend.run: passes.append(1) or run(*arguments)
    results = models(PHOTO)
    assert len(passes) == 1
    assert models.class_names["glass"] == ["background", "things", "stuff"]
    alone = Segmenter.load(trio, "cpu")(PHOTO)
    assert 0 < alone.floor.mean() < 1 and not np.array_equal(alone.floor, alone.glass)
    assert np.array_equal(results["floor"].labels, alone.floor)
    assert np.array_equal(results["liquid"].labels, alone.labels)


def test_a_threshold_moves_only_its_own_mask(trio, tmp_path):
    spec, network = load_model(trio)
    spec.marking = {"glass": Marking(threshold=0.7)}
    save_model(tmp_path / "strict.safetensors", spec, network)
    usual, strict = (
        Segmenter.load(m, "cpu")(PHOTO) for m in (trio, tmp_path / "strict.safetensors")
    )
    sure = (usual.glass == 1) & (usual.heads["glass"].confidence > 0.7 * 255)
    assert strict.glass.sum() < usual.glass.sum() and (strict.glass == sure).mean() > 0.98
    assert np.array_equal(strict.floor, usual.floor)


def test_a_faint_region_is_marked_only_round_a_sure_core():
    probabilities = np.array([[0.1, 0.4, 0.9, 0.4, 0.2, 0.7, 0.4]])
    scores = weigh(np.stack((1 - probabilities, probabilities)), Marking(threshold=0.3, core=0.8))
    assert scores.argmax(axis=0).tolist() == [[0, 1, 1, 1, 0, 0, 0]]


def test_a_rolled_image_is_segmented_upright_and_its_results_are_turned_back(trio):
    models = LayerModels.load({"liquid": trio, "floor": trio}, "cpu")
    upright, rolled = models(PHOTO, ["liquid"]), models(np.rot90(PHOTO, -1), ["liquid"], turns=1)
    assert np.array_equal(np.rot90(rolled["floor"].labels), upright["floor"].labels)
    assert np.array_equal(np.rot90(rolled["floor"].confidence), upright["floor"].confidence)
    assert np.array_equal(np.rot90(rolled["liquid"].boundary), upright["liquid"].boundary)


def test_the_default_glass_and_floor_come_from_the_liquid_model_if_it_has_them(trio, tiny_model):
    defaults = {"glass": "starter", "floor": "starter"}
    shared = LayerModels.load({"liquid": trio, **defaults}, "cpu").segmenters
    assert shared["liquid"] is shared["glass"] is shared["floor"]
    apart = LayerModels.load({"liquid": tiny_model, **defaults}, "cpu").segmenters
    assert apart["liquid"] is not apart["glass"] is apart["floor"]


def test_an_onnx_file_holds_all_three_and_refuses_a_precision_it_lacks(trio, lqdm, tmp_path):
    put(tmp_path / "a.png", PHOTO)
    options = ["--pictures", "a.png", "--model", trio, "--size", "64x48", "--device", "cpu"]
    assert lqdm("export", "--out", "m.onnx", *options)[0] == 0
    got, expected = (Segmenter.load(m, "cpu", "float32")(PHOTO) for m in ("m.onnx", trio))
    for layer in ("liquid", "glass", "floor"):
        assert (got.of(layer).labels == expected.of(layer).labels).mean() > 0.99
    with pytest.raises(LqdmError, match="runs in float32"):
        Segmenter.load("m.onnx", "cpu", "float16")


def test_tensorrt_engines_are_kept_by_the_models_content(monkeypatch):
    from lqdm_core.segmentation.runtimes import onnx_backend as backend

    monkeypatch.setattr(backend.onnxruntime, "get_available_providers", lambda: [backend.TENSORRT])
    folders = [
        backend.choose_providers("tensorrt", content)[0][1] for content in (b"old", b"new", b"old")
    ]
    assert folders[0] == folders[2] != folders[1]


def test_evaluate_scores_each_layer_on_its_own_folder(trio, tiny_model, lqdm, tmp_path):
    result = Segmenter.load(trio, "cpu")(PHOTO)
    put(tmp_path / "set/images/a.png", PHOTO)
    put(tmp_path / "set/masks/a.png", 1 - result.labels)
    put(tmp_path / "set/floor_masks/a.png", result.floor)
    put(tmp_path / "set/glass_masks/a.png", 2 * result.glass)
    put(tmp_path / "set/glass_masks/classes.txt", "background\nthings\nstuff")
    for layer, iou in (("liquid", 0), ("glass", 1), ("floor", 1)):
        options = ["--model", trio, "--device", "cpu", "--json", f"{layer}.json"]
        assert lqdm("evaluate", "set", "--layer", layer, *options)[0] == 0
        assert json.loads((tmp_path / f"{layer}.json").read_text())["all"]["mean_iou"] == iou
    status, text = lqdm("evaluate", "set", "--layer", "floor", "--model", tiny_model)
    assert status == 1 and "no floor mask" in text


def test_the_glass_and_floor_metrics_on_a_case_worked_out():
    none, pane, high, low = np.zeros((4, 20, 20), np.uint8)
    pane[:, :10], high[:10], low[-1, :3] = 1, 1, 1
    glass, floor = (Scores(["background", layer], layer) for layer in ("glass", "floor"))
    for scores in (glass, floor):
        for predicted, truth in ((high * pane, pane), (high, none), (low, none)):
            scores.update(predicted, truth)
    assert glass.summary()["phantom_glass"] == 0.5
    assert glass.summary()["balanced_error"] == pytest.approx((0.5 + 203 / 1000) / 2)
    assert floor.summary()["floor_share"] == pytest.approx(203 / 800)
