import pytest

from lqdm_core.mapping import sites


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A folder for the saved map, and a boot id that a test can change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sites, "BOOT_ID", tmp_path / "boot_id")
    sites.BOOT_ID.write_text("first")
    return tmp_path / "home"
