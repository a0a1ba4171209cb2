"""The segmentation node's work, with no ROS."""

import numpy as np
import pytest

from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.frames import Decoded
from lqdm_core.geometry.camera import Camera, quarter_turns
from lqdm_core.geometry.poses import camera_mount, planar_pose
from lqdm_core.segmentation.camera_segmenter import CameraSegmenter
from lqdm_core.segmentation.segmenter import LayerModels
from lqdm_core.sim.drive import aisle, camera_info
from lqdm_core.sim.render import View

FISHEYE = Camera(640, 480, 204, 204, 319.5, 239.5, (0.0,) * 4, "equidistant")  # 180 degrees


@pytest.mark.parametrize(
    ("camera", "roll", "heading"),
    [
        (FISHEYE, 0, 0),
        (FISHEYE, 90, 0),
        (FISHEYE, 0, 0.9),
        (Camera.from_field_of_view(640, 480, 120), 0, 0),
    ],
)
def test_a_wide_lens_finds_a_far_spill(starter, camera, roll, heading, monkeypatch):
    mounting = camera_mount(0.7, 25, roll)
    view = View(aisle(), camera, planar_pose(0.4, 0, heading) @ mounting)
    rgb = view.photo(np.random.default_rng(0), wear=0.5)
    segmenter = CameraSegmenter(LayerModels({"liquid": starter}))
    segmenter.camera_info, segmenter.quarter_turns = camera_info(0, camera), quarter_turns(mounting)
    frame = CameraFrame(1, "camera", lambda _: Decoded(rgb, (640, 480)))
    passes = []
    first_look = starter.backend.run
    monkeypatch.setattr(starter.backend, "run", lambda *a: passes.append(a) or first_look(*a))
    found = segmenter(frame, "/image", full_size=False).results["liquid"].labels
    assert (found & view.liquid).sum() / (found | view.liquid).sum() > 0.5
    assert len(passes) == 2
