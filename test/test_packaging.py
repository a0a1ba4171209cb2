import re
import subprocess
import sys
import zipfile

from tiny import ROOT, copy_project


def test_the_wheel_holds_the_starter_and_leaves_a_robots_own_torch_alone(tmp_path):
    source = copy_project(tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", source],
        cwd=tmp_path,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
        (metadata,) = (archive.read(name) for name in sizes if name.endswith("METADATA"))
    for name in ("starter", "starter_small", "starter_large"):
        assert 1e6 < sizes[f"lqdm_core/weights/{name}.safetensors"] <= 25e6
    assert sizes["lqdm_core/tools/nav2/config/nav2.yaml"] > 1000  # the file, and not a link to it
    assert any(name.endswith("launch/perception.launch.py") for name in sizes)
    assert b"Requires-Dist: torch>2.3.1" in metadata.splitlines()  # with no upper bound
    # What colcon needs in the robot's venv, with no extra.
    for requirement in (b"setuptools<80", b"packaging>=24.2"):
        assert b"Requires-Dist: " + requirement in metadata.splitlines()


def test_the_workflow_names_only_files_that_exist():
    workflow = (ROOT / ".github/workflows/test.yml").read_text()
    named = re.findall(r"\b(?:test|launch)/[\w/.]+", workflow)
    assert "test/ros" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
