"""One clear message and a non-zero exit for bad input, in every program."""

import io
import re
import sys
import threading
from collections.abc import Callable

from lqdm_core.errors import LqdmError, printable

EXTRAS = {
    "train": {"lightning", "tensorboard", "torchmetrics", "pycocotools"},
    "onnx": {"onnx", "onnxscript", "onnxruntime"},
}
# safetensors, SQLite and torch each report a failed write with an error of their own.
DISK_FULL = re.compile(
    "No space left|Disk quota exceeded|File too large|disk is full|disk I/O error"
    "|PytorchStreamWriter failed writing|inline_container.*unexpected pos"
)


def guarded(program: Callable[[], int | None]) -> int:
    """Run `program`, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not be UTF-8
    usual_hook, threading.excepthook = threading.excepthook, _thread_failed
    try:
        return program() or 0
    except ModuleNotFoundError as error:
        extra = next((name for name, modules in EXTRAS.items() if error.name in modules), None)
        if extra is None:
            raise
        message = f"this needs {error.name}: in the project's folder, run pip install '.[{extra}]'"
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        cause = None if isinstance(error, LqdmError) else _failed_write(error)
        if not (cause or isinstance(error, LqdmError | OSError)):
            raise
        message = f"the disk is full, or takes no more: {cause}" if cause else str(error)
    finally:
        threading.excepthook = usual_hook
    print(printable(f"error: {message}"), file=sys.stderr)
    return 1


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard writes from a thread of its own."""
    if cause := _failed_write(failure.exc_value):
        print(printable(f"warning: a write failed: {cause}"), file=sys.stderr)
    else:
        threading.__excepthook__(failure)


def _failed_write(error: BaseException | None) -> str | None:
    """The first of them, as clearing up after one tends to fail too."""
    if error is None:
        return None
    own = str(error).strip().splitlines()[-1] if DISK_FULL.search(str(error)) else None
    return _failed_write(error.__cause__ or error.__context__) or own
