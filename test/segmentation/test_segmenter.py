import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from tiny import LQDM, save_tiny, square
from torch.utils._python_dispatch import TorchDispatchMode

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation.models.spec import STARTERS
from lqdm_core.segmentation.runtimes import devices
from lqdm_core.segmentation.runtimes.backend import Second
from lqdm_core.segmentation.runtimes.marking import decide
from lqdm_core.segmentation.runtimes.torch_backend import load_backend
from lqdm_core.sim.drive import Drive


def iou(a, b):
    return ((a > 0) & (b > 0)).sum() / ((a > 0) | (b > 0)).sum()


def test_the_starter_finds_a_rendered_spill_and_leaves_the_dry_floor(
    starter, spill_view, spill_photo
):
    result = starter(spill_photo, boundary=True)
    assert iou(result.labels, spill_view.liquid) > 0.75
    edge = (result.boundary > result.boundary.max() / 2).mean()
    assert 0 < edge < spill_view.liquid.mean() * 1.5
    drive = Drive()
    drive.scene.spills = []
    assert starter(drive.photo(0.8)).labels.mean() < 0.002


def test_confidence_is_the_winners_share_of_the_scores():
    scores = np.float32([[0.9, 0.1, 0.2, 0.0], [0.1, 0.1, 0.6, 0.4], [0.0, 0.3, 0.0, 0.0]])
    labels, confidence = np.array(decide(scores[:, None], (1, 4)))[:, 0].tolist()
    assert labels == [0, 2, 1, 1]
    assert confidence == pytest.approx([0.9 * 255, 0.6 * 255, 0.75 * 255, 255], abs=0.51)
    labels, confidence = np.array(decide(scores[:2, None], (1, 4)))[:, 0].tolist()
    assert (labels[0], *labels[2:]) == (0, 1, 1)
    assert confidence == pytest.approx([0.9 * 255, 127.5, 0.75 * 255, 255], abs=0.51)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_agrees_with_float32(precision, spill_photo):
    full = Segmenter.load("starter", "cpu", "float32")(spill_photo).labels
    assert iou(full, Segmenter.load("starter", "cpu", precision)(spill_photo).labels) > 0.97
    in_torch = load_backend(STARTERS["starter"], "cpu", precision, 0)  # as on a GPU
    second = load_backend(STARTERS["starter"], "cpu", precision, 0, look=1)
    in_torch.second = Second(second, in_torch.spec.second_look)
    assert iou(full, in_torch(spill_photo).labels) > 0.97


@pytest.mark.parametrize("protocol", ["frame", "windows", "squeeze"])
def test_any_size_comes_back_at_its_own_size(protocol, tmp_path):
    segmenter = Segmenter.load(save_tiny(tmp_path / "m.safetensors", LQDM, "ab", protocol), "cpu")
    for size in [(1, 1), (7, 200), (333, 101), (64, 64)]:
        flipped = np.zeros((*size, 3), np.uint8)[..., ::-1]  # as BGR to RGB leaves it
        result = segmenter(flipped)
        assert result.labels.shape == result.confidence.shape == size
        assert result.labels.dtype == result.confidence.dtype == np.uint8


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (np.zeros((8, 8), np.uint8), "H x W x 3"),
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
        (np.zeros((2, 900, 3), np.uint8), "limit"),
    ],
)
def test_what_is_no_image_is_refused(tiny_model, frame, words):
    with pytest.raises(LqdmError, match=words):
        Segmenter.load(tiny_model)(frame)


def test_nan_from_the_model_is_an_error_and_never_a_clear_mask(tiny_model):
    segmenter = Segmenter.load(tiny_model, "cpu")
    segmenter.backend.net.network.class_head.bias[0] = torch.nan
    with pytest.raises(LqdmError, match="NaN"):
        segmenter(square()[0])


def test_nothing_larger_than_the_photo_is_made_for_a_large_photo(tmp_path):
    model = save_tiny(tmp_path / "m.safetensors", LQDM | {"queries": 100}, "abcdefgh", "windows")
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    segmenter = Segmenter.load(model, "cpu")
    photo = np.zeros((1435, 2943, 3), np.uint8)
    tracemalloc.start()
    with Watch():
        segmenter(photo)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < max(sizes) <= 1435 * 2943
    assert peak < 4 * 4 * 1435 * 2943  # a few planes of floats, and not one for each class


def test_cuda_with_a_cpu_only_torch_says_so(tiny_model, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(LqdmError, match="CPU-only build"):
        Segmenter.load(tiny_model, "cuda")


def test_a_gpu_that_is_counted_but_cannot_compute_is_not_used(tiny_model, monkeypatch):
    def fail(index):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(devices, "_run_a_kernel", fail)
    assert Segmenter.load(tiny_model).runs_on.startswith("cpu")
    with pytest.raises(LqdmError, match=r"no kernel image is available\): update the driver"):
        Segmenter.load(tiny_model, "cuda")


def test_a_4k_frame_gives_the_labels_of_a_small_one(starter, spill_photo):
    large = starter(cv2.resize(spill_photo, (2880, 2160), interpolation=cv2.INTER_NEAREST)).labels
    assert iou(cv2.resize(large, (640, 480)), starter(spill_photo).labels) > 0.95
