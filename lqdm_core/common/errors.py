"""The error that users see, and how every program ends on one: a message and a non-zero exit."""

import io
import re
import sys
import threading
from collections.abc import Callable

EXTRAS = {
    "train": {"lightning", "tensorboard", "pycocotools"},
    "onnx": {"onnx", "onnxscript", "onnxruntime"},
}
# safetensors, SQLite and torch each report a failed write with an error of their own.
DISK_FULL = re.compile(
    "No space left|Disk quota exceeded|File too large|disk is full|disk I/O error"
    "|PytorchStreamWriter failed writing|inline_container.*unexpected pos"
)
INTERRUPTED = 130  # a shell's status for Ctrl-C


class LqdmError(Exception):
    """Bad input or set-up. The message names the cause and is shown without a traceback."""


def printable(text: str) -> str:
    """Returns it with control characters, and bytes that are not UTF-8, spelled out."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def guarded(program: Callable[[], int | None]) -> int:
    """Runs `program`, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not be UTF-8
    usual_hook = threading.excepthook
    threading.excepthook = _thread_failed
    try:
        return program() or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        message = _message(error)
        if message is None:
            raise
        print(printable(f"error: {message}"), file=sys.stderr)
        return 1
    finally:
        threading.excepthook = usual_hook


def _message(error: Exception) -> str | None:
    """Returns what to tell the user, or None for a bug, which keeps its traceback."""
    if isinstance(error, LqdmError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        for extra, modules in EXTRAS.items():
            if error.name in modules:
                cure = f"in the project's folder, run pip install '.[{extra}]'"
                return f"this needs {error.name}: {cure}"
        return None
    if cause := _failed_write(error):
        return f"the disk is full, or takes no more: {cause}"
    return str(error) if isinstance(error, OSError) else None


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    """Reports a failed write in one line. TensorBoard writes from a thread of its own."""
    if cause := _failed_write(failure.exc_value):
        print(printable(f"warning: a write failed: {cause}"), file=sys.stderr)
    else:
        threading.__excepthook__(failure)


def _failed_write(error: BaseException | None) -> str | None:
    """Returns the first failed write among its causes, as clearing up tends to fail too."""
    if error is None:
        return None
    own = str(error).strip().splitlines()[-1] if DISK_FULL.search(str(error)) else None
    return _failed_write(error.__cause__ or error.__context__) or own
