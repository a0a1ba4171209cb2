"""The GPU's whole-frame function is tested on the CPU too. Its graph needs a GPU."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from test_segmenter import iou
from tiny import LQDM, LQDM_HEADS, TRANSLAB, save_two_looks, square, tiny_network, tiny_spec
from torch._subclasses import FakeTensorMode

from lqdm_core import LqdmError, Segmenter
from lqdm_core.models.model_file import load_model
from lqdm_core.models.spec import Marking
from lqdm_core.perception import cuda_backend, marking
from lqdm_core.perception.cuda_backend import CudaBackend
from lqdm_core.perception.torch_backend import TorchBackend, simplify
from lqdm_core.sim.drive import Drive

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
KINDS = {
    "trio": (LQDM_HEADS, "ab", "frame"),
    "masked windows": (LQDM, "abcde", "windows"),
    "translab": (TRANSLAB, "abc", "squeeze"),
}


def backends(kind):
    spec = tiny_spec(*KINDS[kind])
    if kind == "trio":
        spec.marking = {"glass": Marking(threshold=0.4, core=0.6)}
    network = simplify(tiny_network(spec))
    return TorchBackend(spec, network), CudaBackend(spec, network, "float32")


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_frame_function_gives_what_the_cpus_stages_give(kind):
    photo = square(size=(60, 150))[0][..., ::-1]
    expected, got = (backend(photo, boundary=True) for backend in backends(kind))
    assert got.heads.keys() == expected.heads.keys()
    assert np.abs(got.boundary.astype(int) - expected.boundary).mean() < 3
    for layer in ("liquid", *got.heads):
        assert (got.of(layer).labels == expected.of(layer).labels).mean() > 0.98
        assert (
            np.abs(got.of(layer).confidence.astype(int) - expected.of(layer).confidence).mean() < 2
        )


@pytest.mark.parametrize("kind", KINDS)
def test_it_never_reads_a_value_which_a_cuda_graph_forbids(kind):
    with_values = backends(kind)[1]
    with_values.whole_frame(torch.zeros(60, 150, 3, dtype=torch.uint8), True)
    with FakeTensorMode(
        allow_non_fake_inputs=True
    ):  # these have shapes, and raise if they are read
        result = with_values.whole_frame(torch.zeros(60, 150, 3, dtype=torch.uint8), True)
    assert len(result) == (2 * len(with_values.spec.masks) + 1) * 60 * 150 + 1


def test_two_looks_give_what_they_give_on_the_cpu(tmp_path):
    path = save_two_looks(tmp_path)[0]
    backend, second = (CudaBackend(*load_model(path, look), "float32") for look in (0, 1))
    backend.second = second
    expected = Segmenter.load(path, "cpu", "float32")(square()[0])
    assert np.abs(backend(square()[0]).confidence.astype(int) - expected.confidence).max() <= 1


def test_nan_is_an_error_there_too():
    backend = backends("trio")[1]
    backend.net.network.heads["floor"].class_head.bias[0] = torch.nan
    with pytest.raises(LqdmError, match="NaN"):
        backend(square()[0])


def winding_shapes():
    snake, spiral = np.zeros((2, 64, 84), np.uint8)
    snake[::2], snake[1::4, 0], snake[3::4, -1] = 1, 1, 1
    turns = np.linspace(0, 20 * np.pi, 2000)
    points = np.column_stack((42 + turns * np.cos(turns) / 2, 32 + turns * np.sin(turns) / 2))
    cv2.polylines(spiral, [points.astype(np.int32)], False, 1)
    noise = (np.random.default_rng(seed).random((64, 84)) < 0.42 for seed in range(30))
    return [snake, snake.T, snake[::-1, ::-1].T, spiral, *noise]


def test_its_regions_are_opencvs_however_they_wind():
    rule = Marking(threshold=0.3, core=0.8)
    for shape in winding_shapes():
        marked = np.ascontiguousarray(shape, np.uint8)
        count, expected = cv2.connectedComponents(marked)
        got = cuda_backend.regions(torch.from_numpy(marked > 0)).numpy()[marked > 0]
        assert len(set(got)) == len(set(zip(got, expected[marked > 0], strict=True))) == count - 1
        faint = np.float32(0.4) * marked
        faint[30:34, 30:50] *= 2.2
        scores = np.stack((1 - faint, faint))
        got = cuda_backend.weigh(torch.from_numpy(scores), rule)
        np.testing.assert_allclose(got, marking.weigh(scores, rule), atol=1e-6)


def test_the_resize_for_gpus_is_within_one_level_of_pillows(spill_photo):
    expected = np.asarray(
        Image.fromarray(spill_photo).resize((336, 252), Image.Resampling.BILINEAR)
    )
    got = cuda_backend.resize(torch.from_numpy(spill_photo), (252, 336)).permute(1, 2, 0).numpy()
    assert np.abs(got - expected).max() <= 1


@needs_gpu
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("model", ["starter", "starter_large"])
def test_cuda_agrees_with_float32_on_the_cpu_before_and_after_graph_capture(model, precision):
    cpu, gpu = (
        Segmenter.load(model, "cpu", "float32"),
        Segmenter.load(model, "cuda", precision),
    )
    for done in (0.2, 0.5, 0.8, 1.0):  # eager, captured, and replayed on new pictures
        photo = Drive().photo(done)
        assert iou(cpu(photo).labels, gpu(photo).labels) > 0.97
    if gpu.backend.second:
        assert gpu.backend.second.network_graph_for((1, 224, 294, 3), False).graph
    else:
        assert gpu.backend.graph_for(photo.shape, False).graph


@needs_gpu
@pytest.mark.parametrize("model", ["tiny_model", "tiny_glass_model"])
def test_cuda_runs_masked_attention_and_translab(model, request, spill_photo):
    path = request.getfixturevalue(model)
    cpu, gpu = (Segmenter.load(path, device, "float32") for device in ("cpu", "cuda"))
    for _ in range(3):
        assert (cpu(spill_photo).labels == gpu(spill_photo, boundary=True).labels).mean() > 0.97
