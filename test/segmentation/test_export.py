from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from tiny import LQDM, put, save_tiny, save_two_looks, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation import export
from lqdm_core.segmentation.runtimes import onnx_backend


def test_the_starter_as_onnx_gives_the_starters_labels(lqdm, tmp_path, spill_photo):
    put(tmp_path / "a.png", spill_photo)
    status, text = lqdm("export", "--pictures", "a.png", "--out", "m.onnx", "--device", "cpu")
    assert status == 0 and "equal labels" in text
    exported = Segmenter.load("m.onnx", "cpu")
    expected = Segmenter.load("starter", "cpu", "float32")(spill_photo).labels
    assert exported.class_names == ["background", "liquid"]
    assert expected.any() and (exported(spill_photo).labels == expected).mean() > 0.9995
    for device, provider in (("cuda", "CUDA"), ("tensorrt", "Tensorrt")):
        if f"{provider}ExecutionProvider" in onnxruntime.get_available_providers():
            assert (Segmenter.load("m.onnx", device)(spill_photo).labels == expected).mean() > 0.99
        else:
            with pytest.raises(LqdmError, match="onnxruntime-gpu"):
                Segmenter.load("m.onnx", device)


@pytest.mark.parametrize("kind", ["translab", "masked windows"])
def test_the_papers_protocols_export(kind, tiny_glass_model, tmp_path):
    model = tiny_glass_model
    if kind != "translab":
        model = save_tiny(tmp_path / "m.safetensors", LQDM, "abcde", "windows")
    images = [square(seed, size=(60, 150))[0] for seed in range(3)]
    assert export.export_model(model, tmp_path / "m.onnx", images, device="cpu").equal > 0.995


def test_an_export_that_collapses_to_one_class_is_refused(monkeypatch, tmp_path, spill_photo):
    save_model = export.save_model

    def collapse(path, spec, network, half, second):
        network.heads["liquid"].class_head.bias.data[1] = -1e4
        save_model(path, spec, network, half, second)

    monkeypatch.setattr(export, "save_model", collapse)
    (tmp_path / "m.safetensors").write_text("the last good export")
    with pytest.raises(LqdmError, match="export refused"):
        export.export_model("starter", tmp_path / "m.safetensors", [spill_photo])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good export"]


def test_images_with_nothing_in_them_prove_nothing(starter):
    with pytest.raises(LqdmError, match="finds nothing"):
        export.require_agreement(starter, starter, [np.full((48, 64, 3), 128, np.uint8)])


def test_a_damaged_onnx_file_is_named(tmp_path):
    with pytest.raises(LqdmError, match=r"m\.onnx is damaged"):
        Segmenter.load(put(tmp_path / "m.onnx", "not a model"))


@pytest.fixture(scope="module")
def two_looks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    export.export_model(save_two_looks(folder)[0], folder / "m.onnx", [square()[0]], device="cpu")
    return folder / "m.onnx"


def test_an_onnx_file_is_read_once_for_both_looks(two_looks):
    with mock.patch.object(onnx, "load", wraps=onnx.load) as load:
        assert Segmenter.load(two_looks, "cpu").backend.second
    assert load.call_count == 1


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_pips_cuda_libraries_are_loaded_before_a_gpu_session(
    device, two_looks, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runtime = mock.MagicMock(spec=onnxruntime)
    runtime.get_available_providers.return_value = [onnx_backend.TENSORRT, onnx_backend.CUDA]
    monkeypatch.setattr(onnx_backend, "onnxruntime", runtime)
    with pytest.raises(LqdmError, match="did not start"):
        Segmenter.load(two_looks, device)
    calls = [name for name, _, _ in runtime.mock_calls]
    assert calls.index("preload_dlls") < calls.index("InferenceSession")
