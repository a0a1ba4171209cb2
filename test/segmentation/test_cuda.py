"""With no GPU, the graph's plumbing is mocked, and what it captures is run on fake tensors."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from test_segmenter import iou
from tiny import LQDM, LQDM_HEADS, TRANSLAB, save_two_looks, square, tiny_network, tiny_spec
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.models.spec import Marking
from lqdm_core.segmentation.runtimes.backend import Second
from lqdm_core.segmentation.runtimes.torch_backend import CudaBackend, Graph, TorchBackend, simplify
from lqdm_core.sim.drive import Drive

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
KINDS = {
    "trio": (LQDM_HEADS, "ab", "frame"),
    "masked windows": (LQDM, "abcde", "windows"),
    "translab": (TRANSLAB, "abc", "squeeze"),
}
NARROWED = torch.nn.Linear | torch.nn.Conv2d | torch.nn.ConvTranspose2d


@pytest.fixture
def mock_cuda(monkeypatch):
    """Returns streams and graphs that do nothing, with which a Graph runs on the CPU."""
    cuda = mock.Mock()
    cuda.device = cuda.stream = cuda.graph = lambda *_, **__: nullcontext()
    unpinned = mock.Mock(wraps=torch, cuda=cuda, uint8=torch.uint8)
    unpinned.zeros = lambda shape, dtype, pin_memory: torch.zeros(shape, dtype=dtype)
    unpinned.empty_like = lambda other, device, pin_memory: torch.empty_like(other)
    monkeypatch.setattr("lqdm_core.segmentation.runtimes.torch_backend.torch", unpinned)
    return cuda


def backends(kind):
    spec = tiny_spec(*KINDS[kind])
    if kind == "trio":
        spec.marking = {"glass": Marking(threshold=0.4, core=0.6)}
    network = simplify(tiny_network(spec))
    return TorchBackend(spec, network), CudaBackend(spec, network, "float32")


@pytest.mark.parametrize("kind", KINDS)
def test_the_gpus_back_end_gives_exactly_what_the_cpus_gives(kind, mock_cuda):
    photo = square(size=(60, 150))[0][..., ::-1]
    expected, got = (backend(photo, boundary=True) for backend in backends(kind))
    assert got.heads.keys() == expected.heads.keys()
    assert np.array_equal(got.boundary, expected.boundary)
    for layer in ("liquid", *got.heads):
        assert np.array_equal(got.of(layer).labels, expected.of(layer).labels)
        assert np.array_equal(got.of(layer).confidence, expected.of(layer).confidence)


class ForbiddenInCapture(TorchDispatchMode):
    """Lists the operators that copy between host and GPU, or make the host wait for a value."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
        is_copy = len({tensor.device.type for tensor in tensors}) > 1
        words = ("local_scalar", "nonzero", "lift_fresh", "masked_select")
        if is_copy or any(word in str(function) for word in words):
            self.found.append(str(function))
        return result


def move_to_a_fake_gpu(net):
    for module in net.modules():
        for tensors in (module._parameters, module._buffers):
            for name, value in tensors.items():
                if value is not None:
                    dtype = torch.half if isinstance(module, NARROWED) else value.dtype
                    tensors[name] = torch.empty(value.shape, dtype=dtype, device="cuda:0")


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [*((kind, "scores_and_boundary") for kind in KINDS), ("trio", "features_and_scores")],
)
def test_in_float16_it_does_nothing_that_a_cuda_graph_forbids(kind, outputs, monkeypatch):
    backend = backends(kind)[1]
    backend.device = torch.device("cuda:0")
    backend.dtype = torch.half
    with FakeTensorMode(allow_non_fake_inputs=True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # or autocast is off
        move_to_a_fake_gpu(backend.net)
        windows = torch.zeros(1, 64, 64, 3, dtype=torch.uint8, device="cuda:0")
        backend.forward(windows, outputs)  # a Graph's first calls are not captured either
        with ForbiddenInCapture() as forbidden:
            results = backend.forward(windows, outputs)
        assert not forbidden.found
        assert all(result.is_cuda and result.dtype == torch.float32 for result in results)
        with ForbiddenInCapture() as forbidden:
            results[0].cpu()
        assert forbidden.found


def test_a_graph_is_captured_once_and_replayed_on_each_new_frame(mock_cuda):
    captured = []

    def work(pixels):
        captured[:] = pixels, pixels + 1
        return captured[1:]

    mock_cuda.CUDAGraph().replay.side_effect = lambda: captured[1].copy_(captured[0] + 1)
    graph = Graph(work, torch.device("cpu"))
    results = [graph(np.full((2, 2, 3), level, np.uint8)) for level in range(4)]
    assert [result.max() for (result,) in results] == [1, 2, 3, 4]
    assert mock_cuda.CUDAGraph().replay.call_count == 3


@pytest.mark.parametrize("failing_call", [2, 4], ids=["warming up", "capturing"])
def test_after_a_failed_capture_every_frame_runs_uncaptured(failing_call, mock_cuda, capsys):
    calls = []

    def work(pixels):
        calls.append(pixels)
        if len(calls) == failing_call:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return [pixels + 1]

    graph = Graph(work, torch.device("cpu"))
    assert [graph(np.full((2, 2, 3), n, np.uint8))[0].max() for n in range(4)] == [1, 2, 3, 4]
    assert capsys.readouterr().err.count("could be captured (CUDA out of memory)") == 1


def test_two_looks_give_what_they_give_on_the_cpu(tmp_path, request):
    path = save_two_looks(tmp_path)[0]
    expected = Segmenter.load(path, "cpu", "float32")(square()[0])
    request.getfixturevalue("mock_cuda")
    backend, second = (CudaBackend(*load_model(path, look), "float32") for look in (0, 1))
    backend.second = Second(second, backend.spec.second_look)
    assert np.abs(backend(square()[0]).confidence.astype(int) - expected.confidence).max() <= 1


def test_nan_is_an_error_there_too(mock_cuda):
    backend = backends("trio")[1]
    backend.net.network.heads["floor"].class_head.bias[0] = torch.nan
    with pytest.raises(LqdmError, match="NaN"):
        backend(square()[0])


@needs_gpu
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("model", ["starter", "starter_kinds", "starter_large"])
def test_cuda_agrees_with_float32_on_the_cpu_before_and_after_graph_capture(
    model, precision, capsys
):
    cpu, gpu = (
        Segmenter.load(model, "cpu", "float32"),
        Segmenter.load(model, "cuda", precision),
    )
    for done in (0.2, 0.5, 0.8, 1.0):  # eager, captured, and replayed on new images
        photo = Drive().photo(done)
        assert iou(cpu(photo).labels, gpu(photo).labels) > 0.97
    assert gpu.backend.graph_for(gpu.backend.prepare(photo)[0].shape, "scores").is_captured
    assert "no CUDA graph" not in capsys.readouterr().err


@needs_gpu
@pytest.mark.parametrize("model", ["tiny_model", "tiny_glass_model"])
def test_cuda_runs_masked_attention_and_translab(model, request, spill_photo):
    path = request.getfixturevalue(model)
    cpu, gpu = (Segmenter.load(path, device, "float32") for device in ("cpu", "cuda"))
    for _ in range(3):
        assert (cpu(spill_photo).labels == gpu(spill_photo, boundary=True).labels).mean() > 0.97
