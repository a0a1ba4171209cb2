import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from unsteady import SMALL, hall

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, planar_pose, rigid, separation
from lqdm_core.sim.drive import Drive, write_bag
from lqdm_core.sim.render import View

TRUE_MOUNTING = camera_mount(0.66, 28, -2)
SECONDS = 8
LATE = 0.05


@dataclass
class Weaving(Drive):
    """TF has the mounting of `Drive`, and the camera another."""

    sway: float = 0.12

    def pose(self, done):
        phase = 12 * done
        yaw = np.arctan2(12 * self.sway * np.cos(phase), self.distance)
        return planar_pose(self.distance * done, self.sway * np.sin(phase) / 2, yaw / 2)

    def view(self, done):
        return View(self.scene, self.camera, self.pose(done - LATE / SECONDS) @ TRUE_MOUNTING)


def record(path, frames=5 * SECONDS + 1, **drive):
    write_bag(path, Weaving(**{"scene": hall(), "camera": SMALL, "distance": 3, **drive}), frames)
    return path


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    camera = Camera(240, 180, 172, 174, 122, 88, (-0.2, 0.05, 0.001, -0.002, 0.0))
    return record(tmp_path_factory.mktemp("calibrate") / "bag", camera=camera)


@pytest.mark.parametrize("guess", [(), ("--height", 0.8, "--tilt", 20)])
def test_it_finds_the_mounting_and_prints_it_as_urdf(lqdm, bag, tmp_path, guess):
    status, printed = lqdm("calibrate", bag, "--json", "found.json", *guess)
    assert status == 0, printed
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["height"] == pytest.approx(0.66, abs=0.02)
    assert found["tilt"] == pytest.approx(28, abs=0.3)
    assert found["roll"] == pytest.approx(-2, abs=0.5)
    assert found["time_offset"] == pytest.approx(-LATE, abs=0.015)
    assert "s late" in printed and "from base_footprint to camera_optical_frame" in printed
    xyz, rpy = (np.array(text.split(), float) for text in re.findall('"(.+?)"', printed))
    distance, angle = separation(rigid(xyz, Rotation.from_euler("xyz", rpy)), TRUE_MOUNTING)
    assert distance < 0.02 and np.degrees(angle) < 0.6


def test_a_straight_drive_gives_no_time_offset(lqdm, tmp_path):
    status, printed = lqdm("calibrate", record(tmp_path / "bag", sway=0), "--json", "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert status == 0 and "turns to and fro" in printed and found["time_offset"] is None
    assert found["tilt"] == pytest.approx(28, abs=0.5)


@pytest.mark.parametrize(
    ("drive", "cause"),
    [
        ({"frames": 4, "distance": 0.3, "sway": 0}, "moved only 0.3 m"),
        ({"frames": 20, "distance": 2.2, "scene": hall(0.8, True)}, "could not be followed"),
        ({"frames": 4, "camera": Camera(160, 120, 60, 60, 40, 30)}, "principal point"),
    ],
)
def test_it_says_what_it_needs_and_writes_no_guess(lqdm, tmp_path, drive, cause):
    status, printed = lqdm("calibrate", record(tmp_path / "bag", **drive), "--json", "found.json")
    assert status == 1 and cause in printed and not (tmp_path / "found.json").exists()


def test_it_names_a_missing_frame_and_spares_the_bag(lqdm, bag):
    assert "'wheels' is not in TF" in lqdm("calibrate", bag, "--set", "map_frame=wheels")[1]
    assert "would overwrite" in lqdm("calibrate", bag, "--json", bag / "metadata.yaml")[1]
