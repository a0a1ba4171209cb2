"""The Chromium on PATH, for the tests of the report page."""

import shutil
from contextlib import contextmanager

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
PATH = next(filter(None, map(shutil.which, NAMES)), None)


@contextmanager
def launch():
    if not PATH:
        pytest.skip("needs Chromium on PATH: apt install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=PATH, args=["--disable-quic"])
