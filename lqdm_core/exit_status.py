"""One clear message and a non-zero exit for bad input, in every program."""

import sys
from collections.abc import Callable

from lqdm_core.errors import LqdmError

EXTRAS = {
    "train": {"lightning", "transformers", "tensorboard", "torchmetrics", "pycocotools"},
    "onnx": {"onnx", "onnxscript", "onnxruntime"},
}


def guarded(program: Callable[[], int | None]) -> int:
    """Run `program`, and return the exit status."""
    try:
        return program() or 0
    except (LqdmError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        extra = next((name for name, modules in EXTRAS.items() if error.name in modules), None)
        if extra is None:
            raise
        message = f"this needs {error.name}: in the project's folder, run pip install '.[{extra}]'"
    except KeyboardInterrupt:
        return 130
    print(f"error: {message}", file=sys.stderr)
    return 1
