"""Anyone's network, to be timed beside ours."""

from pathlib import Path

import numpy as np
import openvino

from lqdm_core.errors import LqdmError
from lqdm_core.perception.openvino_runner import CORE


class Peer:
    """An ONNX file's bare network on random input, with OpenVINO's defaults: every core."""

    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        """An input of open shape gets one 3 x height x width picture. `size` is (width, height)."""
        if not path.is_file():
            raise LqdmError(f"no peer at '{path}': give an ONNX file")
        try:
            model = CORE.read_model(path)
            if model.inputs[0].partial_shape.is_dynamic:
                model.reshape({0: [1, 3, size[1], size[0]]})
            compiled = CORE.compile_model(model, "CPU")
            self._request = compiled.create_infer_request()
            for port in compiled.inputs:
                values = np.random.default_rng(0).random(list(port.shape))
                dtype = port.element_type.to_dtype()
                self._request.set_tensor(port, openvino.Tensor(values.astype(dtype)))
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise LqdmError(f"OpenVINO cannot run the peer {path}: {cause}") from error
        precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.runs_on = f"cpu, {precision.replace('f', 'float')}"

    def __call__(self) -> None:
        self._request.infer(share_outputs=True)
