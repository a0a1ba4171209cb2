import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.frame_tree import FrameTree, NoTransformError
from lqdm_core.geometry.poses import planar_pose, rigid


def turned(x, yaw):
    return (x, 0, 0, 0, 0, np.sin(yaw / 2), np.cos(yaw / 2))


@pytest.fixture
def tree():
    frames = FrameTree()
    frames.add("/odom", "base", turned(2, -3.0), 3 * SECOND)
    frames.add("odom", "base", turned(0, 3.0), SECOND)  # out of order
    frames.add("base", "camera", turned(1, 0), None)
    return frames


def test_poses_are_interpolated_the_short_way_round_and_chained_both_ways(tree):
    np.testing.assert_allclose(
        tree.lookup("odom", "camera", 2 * SECOND), planar_pose(0, 0, np.pi), atol=1e-9
    )
    np.testing.assert_allclose(
        tree.lookup("camera", "odom") @ tree.lookup("odom", "camera"), np.eye(4), atol=1e-9
    )
    assert tree.latest("odom", "camera") == 3 * SECOND and tree.latest("base", "camera") is None


def test_what_is_missing_is_named(tree):
    tree.add("elsewhere", "island", turned(0, 0), None)
    tree.add("a", "b", turned(0, 0), None)
    tree.add("b", "a", turned(0, 0), None)
    tree.add("odom", "broken", (np.nan, 0, 0, 0, 0, 0, 1), None)
    for source, stamp, words in [
        ("camera", 4 * SECOND, r"ends 1\.00 s before"),
        ("camera", 0, r"starts 1\.00 s after"),
        ("broken", None, "'broken' is not in TF"),
        ("island", None, "does not connect"),
        ("a", None, "loop"),
    ]:
        with pytest.raises(NoTransformError, match=words):
            tree.lookup("odom", source, stamp)


def test_history_is_bounded(tree):
    for tick in range(40, 2000):
        tree.add("odom", "base", turned(tick, 0), tick * SECOND // 10)
    assert tree.lookup("odom", "base", 195 * SECOND)[0, 3] == 1950
    with pytest.raises(NoTransformError):
        tree.lookup("odom", "base", 180 * SECOND)


def test_lookups_agree_with_tf2():
    tf2_ros = pytest.importorskip("tf2_ros", reason="tf2_ros is not installed")
    from rclpy.time import Time

    from lqdm_ros.support import messages

    rng = np.random.default_rng(0)
    ours = FrameTree()
    theirs = tf2_ros.Buffer()
    for child in range(1, 8):
        link = (f"f{rng.integers(child)}", f"f{child}")
        static = child % 3 == 0
        for stamp in [0] if static else rng.integers(SECOND, 6 * SECOND, 8).tolist():
            pose = rigid(rng.normal(0, 3, 3), Rotation.from_quat(rng.normal(size=4)))
            message = messages.transforms(stamp, {link: pose})
            ours.add_message(message, static)
            (theirs.set_transform_static if static else theirs.set_transform)(
                message.transforms[0], "test"
            )
    agreed = 0
    for _ in range(300):
        frames = [f"f{index}" for index in rng.choice(8, 2, replace=False)]
        stamp = int(rng.integers(SECOND, 6 * SECOND)) if rng.random() < 0.8 else None
        try:
            expected = theirs.lookup_transform(*frames, Time(nanoseconds=stamp or 0))
        except tf2_ros.TransformException:
            with pytest.raises(NoTransformError):
                ours.lookup(*frames, stamp)
            continue
        t, q = expected.transform.translation, expected.transform.rotation
        matrix = rigid((t.x, t.y, t.z), Rotation.from_quat((q.x, q.y, q.z, q.w)))
        np.testing.assert_allclose(ours.lookup(*frames, stamp), matrix, atol=1e-6)
        assert stamp or (ours.latest(*frames) or 0) == nanoseconds(expected.header.stamp)
        agreed += 1
    assert agreed > 100
