"""Runs a trio model on the CPU with OpenVINO. With its graph in the cache, it needs no torch."""

import hashlib
import os
import platform
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import openvino

from lqdm_core.arrays import Array
from lqdm_core.files import atomic_path
from lqdm_core.models.description import names_of_look, open_model
from lqdm_core.perception.backend import Backend
from lqdm_core.perception.devices import cache_folder, thread_count

OUTPUTS = ("positions", "features", "liquid_features", "scores", "scores_and_boundary")
TOKEN_STEP = 32
CORE = openvino.Core()


class OpenvinoBackend(Backend):
    def __init__(self, path: Path, precision: str, threads: int = 0, look: int = 0) -> None:
        with open_model(path) as (whole, _):
            self.spec = spec = whole.looks[look]
        model = cached_graph(path, look, picks_int8(precision))
        self.stride = model.get_rt_info("stride").astype(int)
        self.has_boundary = len(model.outputs) == len(OUTPUTS)
        self.runner = Runner(model, spec.preprocessing.size, precision, threads)
        self.runs_on = f"cpu, {'int8' if picks_int8(precision) else self.runner.precision}"

    def run(self, windows: Array, boundary: bool) -> Array:
        return self._outputs(windows, "scores_and_boundary" if boundary else "scores")[0]

    def head_inputs(self, windows: Array) -> list[Array]:
        """What the liquid head reads, and the scores."""
        return self._outputs(windows, "liquid_features", "scores")

    def _outputs(self, windows: Array, *names: str) -> list[Array]:
        mean, std = (
            255 * np.array(values, np.float32)[:, None, None]
            for values in (self.spec.preprocessing.mean, self.spec.preprocessing.std)
        )
        images = windows.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return self.runner((images - mean) / std, *names)


def picks_int8(precision: str) -> bool:
    """Not by itself on Arm, where OpenVINO is not known to gain by it."""
    return precision == "int8" or (precision == "auto" and platform.machine() == "x86_64")


class Runner:
    """Computes those of a graph's OUTPUTS that are asked for, and no more.

    The ViT is fast only if its shape is fixed, and compiling takes a second. So a picture with as
    many pixels as `usual` gets a graph of its own, and all others are padded to share a few.
    """

    def __init__(
        self, model: openvino.Model, usual: tuple[int, int], precision: str, threads: int = 0
    ) -> None:
        # OpenVINO by itself would take float16 on Arm, in which a ViT may overflow.
        precision, needs = ("float16", "FP16") if precision == "float16" else ("bfloat16", "BF16")
        is_limited = "ONEDNN_MAX_CPU_ISA" in os.environ  # which the capabilities do not heed
        if is_limited or needs not in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            precision = "float32"
        self.precision, self._model, self._pixels = precision, model, usual[0] * usual[1]
        self._settings = {
            "INFERENCE_PRECISION_HINT": precision.replace("float", "f"),
            "INFERENCE_NUM_THREADS": thread_count(threads),
            "ENABLE_CPU_PINNING": False,  # the rest of the robot shares these cores
        }
        self._compiled = lru_cache(8)(self._compile)
        self._positions = lru_cache(32)(self._resize_positions)

    def __call__(self, images: Array, *names: str) -> list[Array]:
        """`images` are normalised, B x 3 x H x W."""
        size, positions = images.shape[2:], self._positions(images.shape[2:])
        if size[0] * size[1] != self._pixels:
            spare = -positions.shape[1] % TOKEN_STEP
            size, positions = (-1, -1), np.pad(positions, ((0, 0), (0, spare), (0, 0)))
        request = self._compiled(names, size, positions.shape[1])
        results = [request.infer([image[None], positions]).values() for image in images]
        return [np.concatenate(output) for output in zip(*results, strict=True)]

    def _resize_positions(self, size: tuple[int, int]) -> Array:
        return self._compiled(("positions",), (-1, -1), -1).infer(np.zeros((1, 3, *size), "f"))[0]

    def _compile(
        self, names: tuple[str, ...], size: tuple[int, int], tokens: int
    ) -> openvino.InferRequest:
        results = [self._model.get_results()[OUTPUTS.index(name)] for name in names]
        inputs = self._model.get_parameters()[: 1 if names == ("positions",) else 2]
        part = openvino.Model(results, inputs).clone()
        part.reshape(dict(enumerate([[1, 3, *size], [1, tokens, -1]][: len(inputs)])))
        # Kernels for every shape that it has met would be kept: 120 MB, which saves no time.
        uncached = {"CPU_RUNTIME_CACHE_CAPACITY": 0} if part.is_dynamic() else {}
        return CORE.compile_model(part, "CPU", self._settings | uncached).create_infer_request()


def _graph_digest(path: Path, look: int, int8: bool) -> str:
    """Hashes all that a look's graph depends on. Files that share a look share its graph."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(f"{openvino.__version__} {int8}".encode())
    for source in (*sorted(package.glob("models/*.py")), package / "perception" / "conversion.py"):
        digest.update(source.read_bytes())
    with open_model(path) as (spec, file):
        unrelated = {"second_look", "marking", "scores", "credits"}
        digest.update(spec.looks[look].model_dump_json(exclude=unrelated).encode())
        for _, name in sorted(names_of_look(file.keys(), look).items()):
            digest.update(file.get_tensor(name).tobytes())
    return digest.hexdigest()[:32]


def cached_graph(path: Path, look: int, int8: bool) -> openvino.Model:
    """Returns a look's graph, which is kept in a zip file, since that has checksums."""
    kept = cache_folder() / "openvino" / f"{_graph_digest(path, look, int8)}.zip"
    with suppress(OSError, BadZipFile, KeyError), ZipFile(kept) as archive:
        return CORE.read_model(archive.read("graph.xml"), archive.read("weights.bin"))

    from lqdm_core.perception.conversion import convert_file

    xml, weights = convert_file(path, look, int8)
    with suppress(OSError), atomic_path(kept) as scratch, ZipFile(scratch, "w") as archive:
        archive.writestr("graph.xml", xml)
        archive.writestr("weights.bin", weights)
    return CORE.read_model(xml, weights)
