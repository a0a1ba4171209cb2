import os
import socket
import subprocess
import sys

import huggingface_hub
import pytest

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation.models import hub

((REPOSITORY, PIN),) = hub.PINS.items()


def cache_with(tmp_path, monkeypatch, revision, content):
    folder = tmp_path / f"models--{REPOSITORY.replace('/', '--')}"
    (folder / "snapshots" / revision).mkdir(parents=True)
    (folder / "snapshots" / revision / hub.WEIGHTS).write_bytes(content)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(revision)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_a_zeroed_backbone_in_the_cache_is_refused(starter, tmp_path, monkeypatch):
    content = hub.fetch(starter.spec.architecture.backbone)[0].read_bytes()
    cache_with(tmp_path, monkeypatch, PIN.revision, content[:-4096] + bytes(4096))
    with pytest.raises(LqdmError, match=r"model\.safetensors is damaged.*Delete it"):
        Segmenter.load("starter", "cpu")


def test_another_revision_of_the_backbone_is_never_taken(tmp_path, monkeypatch):
    cache_with(tmp_path, monkeypatch, "f" * 40, b"newer weights")
    with pytest.raises(LqdmError, match="not in the cache"):
        Segmenter.load("starter", "cpu")


def test_a_network_that_never_answers_is_given_up_on(tmp_path):
    script = (
        "from lqdm_core.segmentation.models import hub; hub.TIMEOUT_S = 0.5\n"
        "from lqdm_core.tools.cli.main import main\n"
        "raise SystemExit(main(['evaluate', '.', '--device', 'cpu']))"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            **{k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")},
            "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        done = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 1 and "lqdm export" in done.stderr and "Traceback" not in done.stderr
