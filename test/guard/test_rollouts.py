"""The guard's rule as a property: random robots, maps, odometry and hostile drivers.

`make test ARGS='-m slow -k rollouts'` runs 10,000.
"""

import cv2
import numpy as np
import pytest
from drives import Drive, borders, grid

from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.grid import LETHAL
from lqdm_core.geometry.poses import invert, move_xy, planar_pose

CORNER_IN_A_NOTCH = 5340  # a seed, at 0.2 m cells
OFF_THE_DIAGONAL = 8456, 8777  # seeds in which one axis of the base lags behind the other
FORKS = [(3, 3), (-10, 3), (-10, 2), (-2, 2), (-2, -2), (-10, -2), (-10, -3), (3, -3)]


def random_robot(rng):
    """Its base brakes and reacts at least as well as its settings say."""
    front, back, half = rng.uniform((0.15, -0.15, 0.15), (0.9, 0.7, 0.4))
    angles = np.sort(rng.uniform(0, 1.2, 5) + np.arange(5) * 1.25)
    corners = [
        None,
        np.array([(front + 0.2, half), (-back, half), (-back, -half), (front + 0.2, -half)]),
        rng.uniform(0.2, 0.7, (5, 1)) * np.column_stack((np.cos(angles), np.sin(angles))),
        np.array(FORKS) / 10,
    ][rng.choice(4, p=(0.3, 0.4, 0.2, 0.1))]
    footprint = Footprint(half) if corners is None else Footprint.of_polygon(corners)
    deceleration, delay = rng.choice([0.3, 0.5, 1.5]), rng.integers(2)
    rates = deceleration * rng.uniform(1, 4, 3) / (1, 1, footprint.radius)
    noise = rng.choice([1e-5, 5e-4, 1.5e-3])
    drive = Drive(
        footprint, rates, delay, noise, rng.integers(1 << 30), 0.1, deceleration=deceleration
    )
    drive.corners = None if footprint.corners is None else corners
    drive.pose = planar_pose(*rng.uniform(-1, 1, 2), rng.uniform(-np.pi, np.pi))
    return drive


def random_mark(rng, centre, resolution):
    """An oval, a box or a line."""
    marks = grid(0, resolution)
    size = rng.uniform(0.05, 1.6, 2) * (1, rng.choice([0, 1], p=(0.3, 0.7))) / resolution
    box = (tuple((centre + 6) / resolution - 0.5), tuple(size), rng.uniform(0, 180))
    if rng.random() < 0.5 and size.min() > 1:
        cv2.ellipse(marks.costs, box, LETHAL, -1)
    else:
        cv2.fillConvexPoly(marks.costs, np.round(cv2.boxPoints(box)).astype(np.int32), LETHAL)
    return marks


def clear_of(drive, marks, room):
    points = move_xy(invert(drive.pose), marks.marked())
    return drive.footprint.distance(points).min() > room + 0.71 * marks.resolution


def hostile_command(rng, drive):
    """At the nearest hazard, or anything at all."""
    speed, turn = rng.choice([0.1, 0.5, 2.0]), rng.choice([0.3, 3.0])
    if rng.random() < 0.5:
        points = move_xy(invert(drive.pose), drive.points)
        x, y = points[np.hypot(*points.T).argmin()] + rng.normal(0, 0.3, 2)
        return speed * np.sign(x), 0.0, np.clip(2 * speed * y / (x * x + y * y) * np.sign(x), -3, 3)
    return rng.uniform(-1, 1, 3) * (speed, speed, turn) * (rng.random(3) < (0.8, 0.25, 0.7))


def harass(rng, drive, seconds):
    end = drive.now + seconds * 1e9
    while drive.now < end:
        command = np.array(hostile_command(rng, drive))
        if rng.random() < 0.25:  # shuttle
            for _ in range(2):
                drive.run(0.1, *-command)
                drive.run(0.3, *command)
        else:
            drive.run(rng.choice([0.1, 0.4, 1.2]), *command)


def gets_off(drive, mark):
    """A person tries forward and back, and turns a little if neither is allowed."""
    for attempt in range(12):
        for speed in (-0.2, 0.2):
            before = drive.pose[:2, 3] + 1
            while np.hypot(*(drive.pose[:2, 3] - before)) > 0.01:
                if clear_of(drive, mark, 0):
                    return True
                before = drive.pose[:2, 3]
                drive.run(0.6, speed)
        drive.run(1, 0, 0, 0.3 * (-1) ** (attempt // 3))
    return False


def rollout(seed):
    """What went wrong, if anything. One in ten starts with a mark under the robot."""
    rng = np.random.default_rng([seed, 17])
    drive, resolution = random_robot(rng), rng.choice([0.04, 0.05, 0.05, 0.1, 0.2])
    xy, layers = drive.pose[:2, 3], {name: grid(0, resolution) for name in ("liquid", "glass")}
    under = None
    if seed % 10 == 0:
        inside = drive.footprint.outline[0][rng.integers(12)] * rng.uniform(0.5, 1)
        under = random_mark(rng, move_xy(drive.pose, inside), resolution)
    for _ in range(5):
        while True:
            marks = random_mark(rng, xy + rng.normal(0, 1.1, 2).clip(-4, 4), resolution)
            grown = cv2.dilate(marks.costs.view(np.uint8), np.ones((3, 3), np.uint8))
            if clear_of(drive, marks, 0.02) and not (under and grown[under.costs > 0].any()):
                break
        layers[rng.choice(list(layers))].costs[marks.costs > 0] = LETHAL
    others = np.vstack([borders(marks) for marks in layers.values()])
    if under:
        layers[rng.choice(list(layers))].costs[under.costs > 0] = LETHAL
    drive.mark(**layers).avoid(others)
    drive.run(0.2)
    harass(rng, drive, 0.5 if under else 2)
    drive.latency = None if rng.random() < 0.1 and not under else drive.latency
    harass(rng, drive, 0.5)
    while drive.velocity.any():
        drive.run(0.2)
    if drive.least_gap <= 0:
        return f"contact, {-drive.least_gap:.3f} m deep"
    if under and not gets_off(drive.mark(glass=grid(), liquid=under), under):
        return "no way out"
    return None


@pytest.mark.parametrize(
    "seeds",
    [
        [*range(120), CORNER_IN_A_NOTCH, *OFF_THE_DIAGONAL],
        pytest.param(range(10_000), marks=pytest.mark.slow),
    ],
    ids=["few", "all"],
)
def test_in_rollouts_no_hazard_is_touched_and_a_mark_under_the_robot_can_be_left(seeds):
    assert {seed: fault for seed in seeds if (fault := rollout(seed))} == {}
