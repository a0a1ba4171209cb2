"""What the anchor frame takes for a leap of odometry."""

import numpy as np
import pytest

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.mapping.hazards.anchor import Anchor


@pytest.mark.parametrize(
    ("seconds", "metres", "period_s"),
    [(0.005, 0.14, 0.02), (0.11, 1.7, 0.11)],
    ids=["a twitch in a stream", "a long way over a gap"],
)
def test_standing_still_after_an_impossible_speed_is_no_leap(seconds, metres, period_s):
    anchor = Anchor()
    anchor.follow_odometry(SECOND, planar_pose(5, 0, 0), 0.02)
    stamp = SECOND + round(seconds * SECOND)
    assert not anchor.follow_odometry(stamp, planar_pose(5 + metres, 0, 0), period_s)
    assert not anchor.follow_odometry(stamp + SECOND // 4, planar_pose(5 + metres, 0, 0), 0.02)
    assert np.allclose(anchor.anchor_from_odom, np.eye(4))
