import json

import numpy as np
import pytest
import torch
from tiny import LQDM_HEADS, put, save_tiny, square, tiny_network, tiny_spec

from lqdm_core import LqdmError, Segmenter
from lqdm_core.evaluation.metrics import Scores
from lqdm_core.models import int8
from lqdm_core.models.model_file import load_model, save_model
from lqdm_core.models.spec import Marking
from lqdm_core.perception.layers import LayerModels
from lqdm_core.perception.marking import weigh

needs_int8 = pytest.mark.skipif(not int8.is_supported(), reason="needs an x86 CPU with AVX2")
PHOTO = square()[0]


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("trio") / "trio.safetensors", LQDM_HEADS)


def test_a_file_that_serves_three_layers_runs_its_backbone_once(trio, tiny_glass_model):
    models = LayerModels.load({"liquid": trio, "glass": tiny_glass_model, "floor": trio}, "cpu")
    passes = []
    backbone = models.segmenters["floor"].pipeline.backend.net.network.backbone
    backbone.patch_embed.register_forward_hook(lambda *_: passes.append(1))
    results = models(PHOTO)
    assert len(passes) == 1
    assert models.class_names["glass"] == ["background", "things", "stuff"]
    alone = Segmenter.load(trio, "cpu")(PHOTO)
    assert 0 < alone.floor.mean() < 1 and not np.array_equal(alone.floor, alone.glass)
    assert np.array_equal(results["floor"].labels, alone.floor)
    assert np.array_equal(results["liquid"].labels, alone.labels)


@needs_int8
@torch.no_grad()
def test_int8_blocks_follow_float_ones_even_with_outsized_channels():
    network = tiny_network(tiny_spec(LQDM_HEADS))
    for block in network.backbone.blocks:
        block.norm2.weight[:2] *= 60
        block.mlp.fc1.weight[:, :2] /= 60
    images = torch.randn(9, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    network.calibrate(images[1:])
    exact = network.encode(images[:1])
    network.use_int8()
    assert 0 < (network.encode(images[:1]) - exact).norm() / exact.norm() < 0.08


@needs_int8
def test_int8_is_the_default_where_it_can_run_and_an_error_elsewhere(trio, tiny_model, monkeypatch):
    assert Segmenter.load(trio, "cpu").runs_on == "cpu, int8"
    with pytest.raises(LqdmError, match="int8"):
        Segmenter.load(tiny_model, "cpu", "int8")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "SVE256")
    assert "float" in Segmenter.load(trio, "cpu").runs_on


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
    chances = torch.tensor([[0.1, 0.4, 0.9, 0.4, 0.2, 0.7, 0.4]])
    scores = weigh(torch.stack((1 - chances, chances)), Marking(threshold=0.3, core=0.8))
    assert scores.argmax(dim=0).tolist() == [[0, 1, 1, 1, 0, 0, 0]]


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


def test_tensorrt_engines_are_kept_by_the_models_content(tmp_path, monkeypatch):
    from lqdm_core.perception import onnx_backend as backend

    monkeypatch.setattr(backend.onnxruntime, "get_available_providers", lambda: [backend.TENSORRT])
    folders = [
        backend.choose_providers("tensorrt", put(tmp_path / "model.onnx", content))[0][1]
        for content in ("old", "new", "old")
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
