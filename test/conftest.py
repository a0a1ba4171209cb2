import pytest
from hypothesis import HealthCheck, settings

from lqdm_core.mapping.sites import sites
from lqdm_ros.demo.processes import isolate

isolate()
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def starter():
    from lqdm_core import Segmenter

    return Segmenter.load("starter", "cpu")


@pytest.fixture(scope="session")
def spill_view():
    from lqdm_core.sim.drive import Drive

    return Drive().view(0.8)


@pytest.fixture(scope="session")
def spill_photo(spill_view):
    import numpy as np

    return spill_view.photo(np.random.default_rng(0), wear=0.5)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A random LQDM that runs in milliseconds."""
    from tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny") / "tiny.safetensors")


@pytest.fixture(scope="session")
def tiny_glass_model(tmp_path_factory):
    from tiny import TRANSLAB, save_tiny

    path = tmp_path_factory.mktemp("glass") / "glass.safetensors"
    return save_tiny(path, TRANSLAB, ["background", "things", "stuff"], "squeeze")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder for the saved map, and a boot id that a test can change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sites, "BOOT_ID", tmp_path / "boot_id")
    sites.BOOT_ID.write_text("first")
    return tmp_path / "home"


@pytest.fixture
def lqdm(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, and returns its status and all that it printed."""
    from lqdm_ros.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run
