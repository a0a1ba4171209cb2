"""A limit on the size of files makes writes fail as a full disk does."""

import resource
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from tiny import put, square

from lqdm_core import LqdmError
from lqdm_core.common.errors import guarded
from lqdm_core.common.files import atomic_path
from lqdm_core.common.media.inputs import VideoWriter


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "command",
    [
        "export --pictures a.png --out model.safetensors --model MODEL",
        "synth --out o --count 1 --size 160x120",
        "synth --out o --count 1 --size 160x120 --bag mcap",
        "synth --out o --count 1 --size 160x120 --bag sqlite",
    ],
)
def test_a_command_says_so_in_one_line(lqdm, tmp_path, tiny_model, command):
    put(tmp_path / "a.png", square()[0])
    put(tmp_path / "model.safetensors", "the last good one")
    with room_for(2000):
        status, text = lqdm(*(tiny_model if word == "MODEL" else word for word in command.split()))
    assert status == 1 and text.startswith("error: the disk is full") and text.count("\n") == 1
    assert (tmp_path / "model.safetensors").read_text() == "the last good one"


def test_so_does_saving_a_checkpoint_and_other_errors_keep_their_traceback(tmp_path, capsys):
    def save():
        with atomic_path(tmp_path / "last.ckpt") as scratch, room_for(2000):
            torch.save({"weights": torch.zeros(100_000)}, scratch)

    assert guarded(save) == 1 and "the disk is full" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
    with pytest.raises(ZeroDivisionError):
        guarded(lambda: 1 // 0)


def test_a_writing_thread_gives_no_traceback_either(tmp_path, capsys):
    def log():
        with room_for(10):
            thread = threading.Thread(target=(tmp_path / "events").write_bytes, args=[bytes(99)])
            thread.start()
            thread.join()

    guarded(log)
    assert capsys.readouterr().err == "warning: a write failed: [Errno 27] File too large\n"


def test_a_video_that_could_not_be_written_is_not_called_done(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    video = VideoWriter(tmp_path / "a.mp4", 10)
    with pytest.raises(LqdmError, match="is the disk full"), room_for(2000), closing(video):
        video.add(frame)
