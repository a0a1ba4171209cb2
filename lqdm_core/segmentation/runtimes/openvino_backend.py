"""Runs a trio model on the CPU with OpenVINO. With its graph in the cache, it needs no torch."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import openvino

from lqdm_core.common.arrays import Array
from lqdm_core.common.files import atomic_path
from lqdm_core.segmentation.models.spec import names_of_look, open_model
from lqdm_core.segmentation.runtimes.backend import Backend
from lqdm_core.segmentation.runtimes.devices import cache_folder, mark_used, prune
from lqdm_core.segmentation.runtimes.openvino_runner import CORE, OUTPUTS, Runner, picks_int8

# In lqdm_core/segmentation: the code that a graph is made from.
GRAPH_SOURCES = ("models/*.py", "runtimes/conversion.py", "runtimes/torch_backend.py")


class OpenvinoBackend(Backend):
    def __init__(self, path: Path, precision: str, threads: int = 0, look: int = 0) -> None:
        with open_model(path) as (whole, _):
            self.spec = whole.looks[look]
        model = cached_graph(path, look, picks_int8(precision))
        self.stride = model.get_rt_info("stride").astype(int)
        self.has_boundary = len(model.outputs) == len(OUTPUTS)
        self.runner = Runner(model, self.spec.preprocessing.size, precision, threads)
        self.runs_on = f"cpu, {'int8' if picks_int8(precision) else self.runner.precision}"

    def run(self, windows: Array, boundary: bool) -> Array:
        return self._outputs(windows, "scores_and_boundary" if boundary else "scores")[0]

    def features_and_scores(self, windows: Array) -> list[Array]:
        features, scores = self._outputs(windows, "features", "scores")
        grid = [side // self.stride for side in windows.shape[1:3]]
        return [features.reshape(len(windows), *grid, -1), scores]

    def _outputs(self, windows: Array, *names: str) -> list[Array]:
        mean = 255 * np.array(self.spec.preprocessing.mean, np.float32)[:, None, None]
        std = 255 * np.array(self.spec.preprocessing.std, np.float32)[:, None, None]
        images = windows.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return self.runner((images - mean) / std, *names)


def cached_graph(path: Path, look: int, int8: bool) -> openvino.Model:
    """Returns a look's graph, which is kept in a zip file, since that has checksums."""
    kept = cache_folder() / "openvino" / f"{_graph_digest(path, look, int8)}.zip"
    mark_used(kept)
    with suppress(OSError, BadZipFile, KeyError):
        return _read_graph(kept)

    from lqdm_core.segmentation.runtimes.conversion import convert_file

    model = convert_file(path, look, int8)
    prune(kept.parent)
    try:
        _write_graph(kept, model)
        return _read_graph(kept)  # which, unlike `model`, holds on to none of torch's memory
    except (OSError, RuntimeError):  # OpenVINO's failed write is the latter
        print(f"warning: cannot write in {kept.parent}, so each start compiles", file=sys.stderr)
        return model


def _read_graph(kept: Path) -> openvino.Model:
    with ZipFile(kept) as archive:
        return CORE.read_model(archive.read("graph.xml"), archive.read("weights.bin"))


def _write_graph(kept: Path, model: openvino.Model) -> None:
    with atomic_path(kept) as scratch, TemporaryDirectory() as folder:
        xml = Path(folder, "graph.xml")
        openvino.save_model(model, xml, compress_to_fp16=False)
        with ZipFile(scratch, "w") as archive:
            archive.write(xml, "graph.xml")
            archive.write(xml.with_suffix(".bin"), "weights.bin")


def _graph_digest(path: Path, look: int, int8: bool) -> str:
    """Returns a hash of all that a look's graph depends on. Files that share a look share it."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(f"{openvino.__version__} {int8}".encode())
    for pattern in GRAPH_SOURCES:
        for source in sorted(package.glob(pattern)):
            digest.update(source.read_bytes())
    with open_model(path) as (spec, file):
        unrelated = {"second_look", "marking", "scores", "credits"}
        digest.update(spec.looks[look].model_dump_json(exclude=unrelated).encode())
        digest.update(_weights_digest(path, file, look))
    return digest.hexdigest()[:32]


def _weights_digest(path: Path, file: Any, look: int) -> bytes:
    """Returns a hash of a look's tensors, which are read only if the file is new or has changed."""
    status = path.stat()
    version = f"{status.st_size}-{status.st_mtime_ns}-{file.metadata().get('crc32')}-{look}"
    note = cache_folder() / "openvino" / f"{hashlib.sha256(version.encode()).hexdigest()[:32]}.sum"
    mark_used(note)
    with suppress(OSError):
        return note.read_bytes()
    digest = hashlib.sha256()
    for _, name in sorted(names_of_look(file.keys(), look).items()):
        digest.update(file.get_tensor(name).tobytes())
    with suppress(OSError), atomic_path(note) as scratch:
        scratch.write_bytes(digest.digest())
    return digest.digest()
