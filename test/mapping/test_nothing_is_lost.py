"""Over random drives, occluders and faults, a hazard goes only if seen clean or left far behind.

What was seen is judged from the renderer's truth, by none of the map's own code but its lens.
"""

import cv2
import numpy as np
import pytest
import world
from rig import Rig

from lqdm_core.geometry import cells
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import invert
from lqdm_core.segmentation.image_check import CLEAR, PictureInfo
from lqdm_core.sim.scene import Solid

CAMERA = Camera.from_field_of_view(160, 120, 80)
PERIOD, CLEAR_AFTER, EXPIRE_AFTER, MAX_RANGE = 0.5, 3.0, 12.0, 3.0
FIVE = np.ones((5, 5), np.uint8)
FAULTS = ["none"] * 4 + [
    "black",
    "fog",
    "frozen",
    "no masks",
    "no floor",
    "no pose",
    "clock",
    "far misses",
]


def shows(mask, world_from_camera, xy):
    """Which floor points lie on the mask, or a pixel from it."""
    shown = cv2.dilate(mask, np.ones((3, 3), np.uint8))
    points = (
        np.column_stack((xy, np.zeros(len(xy)), np.ones(len(xy)))) @ invert(world_from_camera).T
    )
    positions, in_view = CAMERA.project(points[:, :3].astype(np.float32))
    u, v = np.where(in_view[:, None], positions * (160, 120), 0).astype(int).T
    return in_view & (shown[v, u] > 0)


def drive(seed):
    """Yields the rig after each picture, with the true view, the pose, the fault and the mask."""
    rng = np.random.default_rng(seed)
    rig = Rig(CAMERA, expire_after=EXPIRE_AFTER, max_range=MAX_RANGE)
    spills = [world.spill(*rng.uniform((1.2, -1, 0.3), (2.5, 1, 0.9))) for _ in range(3)]
    place, shown, has_depth = np.zeros(3), None, seed % 2
    for leg in range(9):
        fault = rng.choice(FAULTS) if leg else "none"
        boxes = [
            Solid(
                (*world.ahead(*rng.uniform((0.8, -1), (2, 1))), 0.6),
                (0.2, rng.uniform(0.3, 2), 1.2),
                0.7,
            )
            for _ in range(rng.integers(3) if leg else 0)
        ]
        if leg and spills and rng.random() < 0.25:
            spills.pop()
        start = place
        goal = rng.uniform((-3.5, -1, -0.8), (0.8, 1, 0.8)) if leg and rng.random() < 0.6 else place
        for share in np.minimum(np.arange(1, 9) / 4, 1):
            place = start + share * (goal - start)
            pose = world.pose(*place)
            view = rig.view(world.scene(*spills, *boxes), pose)
            if fault == "clock" and share == 0.25:
                rig.wait(-0.7, None)
            inputs = {
                "liquid": view.liquid,
                "floor": view.floor,
                "picture": PictureInfo(CLEAR, rig.now, False),
            }
            if fault in ("black", "fog"):  # and the model takes it for clean floor
                quality = "black" if fault == "black" else "featureless"
                inputs = {
                    "liquid": 0 * view.liquid,
                    "floor": 0 * view.floor + 1,
                    "picture": PictureInfo(quality, 0, False),
                }
            elif fault == "frozen" and goal is not start:
                inputs = shown
            elif fault == "no floor":
                del inputs["floor"]
            elif fault == "no masks":
                inputs = {}
            elif fault == "far misses":
                inputs["liquid"] = view.liquid * (view.depth < 1.5)
            shown = inputs if "liquid" in inputs else shown
            depth = view.depth if has_depth and rng.random() < 0.7 else None
            rig.show(None if fault == "no pose" else pose, depth=depth, period=PERIOD, **inputs)
            yield rig, view, pose, fault, inputs.get("liquid", 0 * view.liquid)


def lost_and_why(seed):
    clean_for, seen_at, seen_from, before, causes = {}, {}, {}, cells.NONE, []
    cleaned = []
    for count, (rig, view, pose, fault, mask) in enumerate(drive(seed)):
        after = cells.containing(rig.marks(), 0.05)
        xy = cells.centres(before, 0.05)
        ranges = np.hypot(*(xy - pose[:2, 3]).T)
        dry = shows(view.floor & (1 - view.liquid), pose @ rig.mount, xy)
        if fault == "far misses":  # from where it was seen, a miss cannot be told from a mop
            near = ranges < np.array([seen_from[key] + 0.31 for key in before.tolist()])
            dry |= near & shows(view.floor, pose @ rig.mount, xy)
        clean = dry & (fault not in ("black", "fog", "no masks", "no floor"))
        for key, is_clean in zip(before.tolist(), clean, strict=True):
            clean_for[key] += PERIOD * is_clean
        cleaned += [key for key in np.setdiff1d(before, after) if clean_for[key] >= CLEAR_AFTER - 1]
        # A spill goes whole, with its rim.
        rim = cells.grow(np.unique(np.array(cleaned, np.int64)), 2)
        for key, distance in zip(before.tolist(), ranges, strict=True):
            if key not in after:
                expired = (
                    distance > MAX_RANGE - 0.01
                    and (count - seen_at[key]) * PERIOD > EXPIRE_AFTER - 1
                )
                causes.append("clean" if key in rim else "expired" if expired else "lost")
        # A sighting is known by the mask, to within a pixel either way.
        keys = cells.union(before, after)
        xy, mask = cells.centres(keys, 0.05), mask * bool(rig.outputs.mapped)
        surely, maybe = (shows(m, pose @ rig.mount, xy) for m in (cv2.erode(mask, FIVE), mask))
        for key, is_sure, is_possible, place in zip(keys.tolist(), surely, maybe, xy, strict=True):
            if is_sure or key not in before:
                clean_for[key], seen_at[key] = 0, count
            if is_possible or key not in before:
                seen_from[key] = max(seen_from.get(key, 1.2), np.hypot(*(place - pose[:2, 3])))
        before = after
    return causes


@pytest.mark.parametrize("first_seed", range(0, 20, 5))
def test_no_confirmed_hazard_goes_unless_its_floor_was_seen_clean_or_it_expired_out_of_reach(
    first_seed,
):
    causes = {seed: set(lost_and_why(seed)) for seed in range(first_seed, first_seed + 5)}
    assert set.union(*causes.values()) - {"expired"} == {"clean"}, causes
    if first_seed == 0:  # so that expiry is put to the test too
        assert "expired" in causes[0]
