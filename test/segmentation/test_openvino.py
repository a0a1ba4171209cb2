import os
import platform
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from tiny import LQDM_HEADS, ROOT, put, save_tiny, square, tiny_network, tiny_spec

from lqdm_core import LqdmError, Segmenter
from lqdm_core.learning.train.transfer import calibrate
from lqdm_core.segmentation.models.model_file import load_model, save_model
from lqdm_core.segmentation.runtimes import conversion, devices, openvino_backend

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 is x86's default")
PHOTO = square()[0]


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("trio") / "trio.safetensors", LQDM_HEADS)


@needs_x86
@torch.no_grad()
def test_int8_blocks_follow_float_ones_even_with_outsized_channels():
    network = tiny_network(tiny_spec(LQDM_HEADS))
    for block in network.backbone.blocks:
        block.norm2.weight[:2] *= 60
        block.mlp.fc1.weight[:, :2] /= 60
    images = torch.randn(9, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    calibrate(network, images[1:])
    exact, got = network.trunk(images[:1]), conversion.compiled_trunk(network, (64, 64))(images[:1])
    assert 0.001 < (got - exact).norm() / exact.norm() < 0.08


@needs_x86
def test_int8_is_the_default_of_a_trio_model_and_an_error_for_others(trio, tiny_model):
    assert Segmenter.load(trio, "cpu").runs_on == "cpu, int8"
    with pytest.raises(LqdmError, match="int8"):
        Segmenter.load(tiny_model, "cpu", "int8")


@needs_x86
def test_with_avx2_alone_it_gives_the_same_floor(trio, tmp_path):
    np.save(file := tmp_path / "picture.npy", PHOTO)
    code = (
        "import sys, numpy, lqdm_core; model, file = sys.argv[1:];"
        "numpy.save(file, lqdm_core.Segmenter.load(model, 'cpu')(numpy.load(file)).floor)"
    )
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", code, trio, file], env=limited, check=True)
    assert (np.load(file) == Segmenter.load(trio, "cpu")(PHOTO).floor).mean() > 0.95


def test_on_arm_it_gives_torchs_scores_at_any_shape_padded_or_not(trio, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(
        "lqdm_core.segmentation.runtimes.openvino_runner.CORE.get_property", lambda *_: ["FP16"]
    )
    compiled, exact = (Segmenter.load(trio, "cpu", name).backend for name in ("auto", "float32"))
    assert compiled.runs_on == "cpu, float32" and type(compiled) is not type(exact)
    for size, boundary in (((64, 64), False), ((48, 64), True), ((150, 40), True)):
        prepared = exact.prepare(square(size=size)[0])
        got, expected = (backend.score(*prepared, boundary) for backend in (compiled, exact))
        np.testing.assert_allclose(got, expected, atol=1e-3)


def test_the_cache_goes_by_content_and_survives_damage(trio, tmp_path, monkeypatch):
    expected = Segmenter.load(trio, "cpu")(PHOTO)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    conversions, convert = [], conversion.convert_file
    monkeypatch.setattr(
        conversion, "convert_file", lambda *a: conversions.append(convert(*a)) or conversions[-1]
    )
    path = tmp_path / "m.safetensors"
    path.write_bytes(trio.read_bytes())
    for model in (trio, path):
        Segmenter.load(model, "cpu")
    assert len(conversions) == 1

    spec, network = load_model(trio)
    network.heads["floor"].class_head.bias.data[1] = 50
    (kept,) = tmp_path.rglob("*.zip")
    save_model(path, spec, network)
    assert Segmenter.load(path, "cpu")(PHOTO).floor.all() and not expected.floor.all()

    monkeypatch.setattr(conversion, "convert_file", lambda *_: conversions[0])
    whole = kept.read_bytes()
    for damaged in (whole[:999], whole[:-9000] + bytes(4000) + whole[-5000:]):
        kept.write_bytes(damaged)
        assert np.array_equal(Segmenter.load(trio, "cpu")(PHOTO).floor, expected.floor)
        assert kept.read_bytes() != damaged
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # where no folder can be made
    assert np.array_equal(Segmenter.load(trio, "cpu")(PHOTO).floor, expected.floor)


def test_with_a_full_disk_and_no_cached_graph_it_runs_and_says_so(
    trio, tmp_path, monkeypatch, capsys
):
    expected = Segmenter.load(trio, "cpu")(PHOTO)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        segmenter = Segmenter.load(trio, "cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.array_equal(segmenter(PHOTO).confidence, expected.confidence)
    assert "so each start compiles" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("source", ["runtimes/torch_backend.py", "models/trio.py"])
def test_a_change_to_a_graphs_code_changes_its_key(source, trio, tmp_path, monkeypatch):
    for folder in ("models", "runtimes"):
        shutil.copytree(ROOT / "lqdm_core/segmentation" / folder, tmp_path / folder)
    monkeypatch.setattr(openvino_backend, "__file__", tmp_path / "runtimes/openvino_backend.py")
    before = openvino_backend._graph_digest(trio, 0, True)
    (tmp_path / source).write_text("upgraded")
    assert openvino_backend._graph_digest(trio, 0, True) != before


def test_a_warm_start_hashes_no_tensors(trio, monkeypatch):
    Segmenter.load(trio, "cpu")
    monkeypatch.delattr(openvino_backend, "names_of_look")  # by which they would be found
    assert Segmenter.load(trio, "cpu")(PHOTO).floor.any()


def test_the_cache_keeps_what_was_last_used(trio, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(devices, "MAX_BYTES", 2500)
    folder = tmp_path / "lqdm_ros/openvino"
    for age, name in enumerate(["new.zip", "old.zip", "older/engine", "used.zip"]):
        put(folder / name, "x" * 1000)
        os.utime(folder / name.split("/")[0], (100 - age, 100 - age))
    devices.mark_used(folder / "used.zip")
    Segmenter.load(trio, "cpu")
    left = {path.name for path in folder.iterdir() if len(path.stem) < 32}
    assert left == {"new.zip", "used.zip"} and len(list(folder.glob("*.zip"))) == 3


WATCHED = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print(event)
        raise OSError("no network")
sys.addaudithook(refuse)
import numpy, lqdm_core
lqdm_core.Segmenter.load(sys.argv[1], "cpu")(numpy.zeros((48, 64, 3), "uint8"))
import openvino_telemetry
print("torch" in sys.modules, openvino_telemetry.Telemetry().consent)
"""


def test_a_warm_start_needs_no_torch_and_sends_and_stores_no_telemetry(trio, tmp_path):
    Segmenter.load(trio, "cpu")
    # OpenVINO keeps quiet by itself under CI, which would hide the fault.
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(devices.cache_folder().parent)}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, trio], env=env, capture_output=True, text=True
    )
    assert done.stdout == "False False\n", done.stderr
    assert not any(tmp_path.iterdir())
