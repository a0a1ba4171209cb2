"""A robot on two storeys, to which everything happens in any order, and the truth to judge it by.

It uses only the pipeline's inputs and outputs. Run as a program, it drives a range of seeds.
"""

import math
import sys
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.spatial import KDTree
from storeys import occupancy_grid, walls

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import camera_mount, invert, move_xy, planar_pose, xy_yaw
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.segmentation.image_check import ImageCheck
from lqdm_core.sim.closed_loop.perception import exact_masks, spoilt_masks
from lqdm_core.sim.closed_loop.robots import STEP, Base, Flaws, round_robot, scrubber
from lqdm_core.sim.closed_loop.run import add_image, start_pipeline
from lqdm_core.sim.closed_loop.simulation import FLOOR_FRAME, optical_frame
from lqdm_core.sim.closed_loop.world import pool
from lqdm_core.sim.drive import aisle
from lqdm_core.sim.render import CLASSES, View
from lqdm_core.sim.scene import Pane, Scene, Solid

CAMERA = Camera.from_field_of_view(96, 72, 70)
FRAME_PERIOD, LATENCY = 8 * STEP, 4 * STEP
ROOM = 7.0  # from the middle to each wall
AISLE = aisle()
WALLS = [
    Solid((x * ROOM, y * ROOM, 1), (0.1 + 2 * ROOM * abs(y), 0.1 + 2 * ROOM * abs(x), 2))
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
]
GRAIN = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 90, (256, 256)), (0, 0), 1.5)
MAP_FROM_WORLD = {1: planar_pose(12, 24, 0.4), 2: planar_pose(17, 20, -1.0)}
CLEAR_AFTER = MapSettings().clear_after
ENDS = ("cleared", "expired", "dismissed")


@dataclass(eq=False)
class Thing:
    """A real spill, or a door for as long as it is shut."""

    layer: str
    storey: int
    shape: object
    points: np.ndarray
    since: int
    until: float = math.inf
    is_dismissed: bool = False
    is_confirmed: np.ndarray = field(init=False)  # at each point

    def __post_init__(self):
        self.is_confirmed = np.zeros(len(self.points), bool)

    @property
    def centre(self):
        return self.points.mean(axis=0)


class Mixed:
    """Each method of EVENTS is one thing that can happen. The asserts are the three promises."""

    EVENTS = (
        *("pour", "pour", "mop", "swing_door", "dismiss"),
        *("charge", "charge", "back_into", "wander", "tour", "inspect"),
        *("slip", "reset_odometry", "jump", "edit_map", "ride_lift", "restart", "dim", "dirty"),
    )

    def __init__(self, seed, folder):
        self.rng, self.folder, self.log = np.random.default_rng([seed, 27]), folder, []
        self.robot = scrubber() if seed % 2 else round_robot()
        self.is_spoilt = seed % 4 > 1
        self.flaws = Flaws.random(self.rng)
        self.base = Base(np.eye(4), self.flaws, self.rng)
        self.now = 1000 * SECOND
        self.storey, self.things, self.rides = 1, [], []
        self.maps = {storey: walls(storey) for storey in MAP_FROM_WORLD}
        self.map_storey = self.pose_storey = 1  # as /map and the localiser have it
        self.error, self.error_until = np.eye(4), 0  # the localiser's, in the world
        self.errors = [self.error]
        self.correction, self.correction_held_until = None, 0
        self.odometry_offset = np.eye(4)
        self.jumped_at = 0
        self.light, self.drop, self.drops = 1.0, None, []
        self.is_slipping = self.is_in_lift = False
        self.shots, self.events = deque(), {}
        self.guard = Guard(GuardSettings())
        self.guard.published_footprint = self.robot.footprint
        self.start()

    def run(self, count=9):
        if self.rng.random() < 0.3:  # so that the pose is no longer new
            self.tour()
        self.pour(ahead=True)
        self.drive(1.5)
        for name in self.rng.choice(self.EVENTS, count):
            self.log.append(f"{self.now / SECOND - 1000:.1f} {name}")
            getattr(self, name)()
        self.check_reports()

    # What happens to the world

    def pour(self, ahead=False):
        for _ in range(20):
            bearing = self.rng.uniform(-0.4, 0.4) if ahead or self.rng.random() < 0.7 else np.pi
            distance = self.robot.footprint.front + self.rng.uniform(1.2, 2.5)
            place = move_xy(self.base.pose @ planar_pose(0, 0, bearing), np.array([distance, 0]))
            if self.is_free(place, 1.3):
                length, width = self.rng.uniform(0.3, 0.7, 2)
                angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
                rim = 0.45 * np.column_stack((length * np.cos(angles), width * np.sin(angles)))
                self.add("liquid", pool(tuple(place), length, width), place + rim)
                return self.drive(1.2)

    def mop(self):
        for thing in self.here("liquid")[:1]:
            thing.until = self.now
            self.inspect(thing)

    def swing_door(self):
        for door in self.here("glass"):
            door.until = self.now
            return self.inspect(door)
        before = [t for t in self.things if (t.layer, t.storey) == ("glass", self.storey)]
        pose = self.base.pose @ planar_pose(
            self.robot.footprint.front + 2, 0, self.rng.normal(0, 0.3)
        )
        ends = move_xy(pose, np.array([(0, -0.8), (0, 0.8)]))
        points = before[0].points if before else np.linspace(*ends, 33)
        if self.gaps(points).min() > 0.5 and (before or self.is_free(points[16], 1.6)):
            self.add("glass", Pane(tuple(points[0]), tuple(points[-1])), points)
            self.drive(1.2)

    def dim(self):
        self.light = self.rng.uniform(0.35, 0.6) if self.light == 1 else 1.0
        self.drive(0.5)

    def dirty(self):
        if self.drop:
            self.drop, self.drops[-1][1] = None, self.now + SECOND
        else:
            self.drop = (CAMERA.width * self.rng.uniform(0.3, 0.7), CAMERA.height * 0.7)
            self.drops.append([self.now, math.inf])
        self.wander()

    # What happens to the robot

    def slip(self):
        self.drive(1.0)
        self.is_slipping = True
        self.drive(self.rng.uniform(1, 3), self.rng.choice([(0.4, 0), (-0.4, 0), (0, 0.5)]))
        self.drive(0.6)
        self.is_slipping = False

    def reset_odometry(self):
        self.odometry_offset = invert(self.base.odom_from_floor)
        if self.rng.random() < 0.5:  # the localiser is slow to make up for it
            self.correction_held_until = self.now + self.rng.uniform(2, 8) * SECOND
        self.charge()

    def jump(self):
        angle, size = self.rng.uniform(0, 2 * np.pi), self.rng.choice([0.3, 1.0, 3.0])
        wrong = planar_pose(size * np.cos(angle), size * np.sin(angle), self.rng.normal(0, 0.1))
        self.error = self.base.pose @ wrong @ invert(self.base.pose)
        self.errors.append(self.error)
        self.jumped_at = self.error_until = self.now + self.rng.uniform(1, 9) * SECOND
        self.drive(0.5)

    def edit_map(self):
        x, y = self.rng.integers(30, 90, 2)
        self.maps[self.storey][x : x + self.rng.choice([1, 25]), y] = 100
        self.send_map()
        self.drive(0.5)

    def ride_lift(self):
        other = 3 - self.storey
        there = [t.points for t in self.things if t.storey == other and t.until > self.now]
        is_settled = self.now > max(self.jumped_at + 10 * SECOND, self.correction_held_until)
        self.drive(1.2)
        if not is_settled or any(self.gaps(points).min() < 0.3 for points in there):
            return
        self.is_in_lift = True
        self.drive(0.6)
        self.storey = other
        self.rides.append(self.now)
        for name in self.rng.permutation(["map_storey", "pose_storey"]):
            setattr(self, name, other)
            self.send_map()
            self.drive(0.6)
        self.is_in_lift = False
        self.drive(1.0)

    def restart(self):
        self.drive(1.2)
        self.pipeline.close()
        self.pipeline = None
        self.drive(1.0)
        self.start()
        self.drive(1.2)

    def dismiss(self):
        for hazard in self.pipeline.hazards()[:1]:
            outline = move_xy(self.world_from_odom, np.array(hazard.outline))
            for thing in self.here(hazard.layer):
                is_near = KDTree(outline).query(thing.points)[0].min() < 0.6
                thing.is_dismissed |= is_near or len(self.errors) > 1  # or it may be its copy
            self.pipeline.operator.dismiss(hazard.id)
            self.drive(0.5)

    # How it is driven: with no heed of the map, so that only the guard keeps it off

    def charge(self):
        for thing in self.here()[-1:]:
            self.drive(self.rng.uniform(3, 6), toward=thing.centre)

    def back_into(self):
        for thing in self.here()[-1:]:
            self.drive(self.rng.uniform(3, 6), toward=thing.centre, backward=True)

    def wander(self):
        self.drive(self.rng.uniform(2, 4), toward=self.rng.uniform(-3, 3, 2))

    def tour(self):
        self.drive(15, toward=self.base.pose[:2, 3] * -1 + self.rng.choice([-4.0, 4.0], 2))

    def inspect(self, thing=None):
        """It stands and looks for `clear_after`. Then nothing that is gone may be left in view."""
        if thing:
            self.drive(2.0, toward=thing.centre, stop_at=self.robot.footprint.front + 1.0)
        self.drive(1.2)
        if self.now < max(self.error_until, self.correction_held_until) + SECOND:
            return
        self.drive(CLEAR_AFTER + 1.6)
        for hazard in self.pipeline.hazards():
            outline = move_xy(self.world_from_odom, np.array(hazard.outline))
            left = outline[self.is_seen_clean(outline)]
            assert not len(left), f"{hazard.layer} #{hazard.id} is left at {left[0].round(2)}"

    def drive(self, seconds, velocity=(0, 0), toward=None, backward=False, stop_at=0.0):
        for _ in range(round(seconds * SECOND / (2 * STEP))):
            if toward is not None:
                x, y = move_xy(invert(self.base.pose), toward) * (-1 if backward else 1)
                bearing = math.atan2(y, x)
                speed = self.robot.speed * max(math.cos(bearing), 0) * (math.hypot(x, y) > stop_at)
                velocity = -speed if backward else speed, np.clip(2 * bearing, -1, 1)
            self.guard.set_pose(self.odom_from_floor, self.now, self.now)
            command = Velocity(velocity[0], 0, velocity[1])
            command = command.scaled(self.guard.check(command, self.now).velocity_scale)
            self.move(command)
            self.move(command)
            if self.pipeline:
                self.step()
            self.check_contact()

    # The three promises

    def check_contact(self):
        for thing in self.here():
            is_touched = thing.is_confirmed & (self.gaps(thing.points) < 0)
            assert thing.is_dismissed or not is_touched.any(), f"it touched {thing.layer}"

    def check_reports(self):
        self.drive(1.0)
        self.take(self.pipeline.finish())
        spills = [thing for thing in self.things if thing.layer == "liquid"]
        appeared = [e for e in self.events.values() if e["event"] == "appeared"]
        owners = {e["id"]: self.owner(e, spills) for e in appeared if e["layer"] == "liquid"}
        for spill in spills:
            own = [e for e in appeared if owners.get(e["id"]) is spill and not self.is_dirt(e)]
            assert len(own) < 2 or spill.is_dismissed, f"one spill has {len(own)} reports"
            is_due = spill.is_confirmed.any() and spill.until > self.now and not spill.is_dismissed
            # A mark of the drop on the lens may have run into it, and then they share a report.
            assert own or not is_due or any(map(self.is_dirt, appeared)), "a spill has no report"
        self.pipeline.operator.clear_spills()
        self.take(self.pipeline.finish())
        liquid = [event for event in self.events.values() if event["layer"] == "liquid"]
        ends = Counter(event["id"] for event in liquid if event["event"] in ENDS)
        assert ends == Counter(list(owners)), f"reports {list(owners)} have the ends {dict(ends)}"

    # The robot's side

    def start(self):
        cameras = self.robot.cameras
        urdf = {(FLOOR_FRAME, optical_frame(name)): pose for name, pose in cameras.items()}
        settings = MapSettings(cameras=list(cameras) if any(cameras) else [])
        self.pipeline = start_pipeline(settings, CAMERA, urdf, CLASSES, self.folder)
        self.pipeline.add_footprint(self.robot.footprint)
        self.checks = {name: ImageCheck() for name in cameras}
        self.shots.clear()
        self.send_map()

    def send_map(self):
        self.pipeline.add_static_map(occupancy_grid(self.maps[self.map_storey], (0.0, 10.0)))

    @property
    def odom_from_floor(self):
        return self.odometry_offset @ self.base.odom_from_floor

    @property
    def world_from_odom(self):
        return self.base.pose @ invert(self.odom_from_floor)

    def move(self, command):
        self.now += STEP
        pose = self.base.next_pose(command)
        if self.is_slipping or self.is_blocked(pose):
            pose = self.base.pose
            if not self.is_slipping:
                self.base.velocity = Velocity()
        self.base.move(pose, self.now)
        if self.now >= self.correction_held_until:
            error = self.error if self.now < self.error_until else np.eye(4)
            world_from_odom = self.base.map_from_odom @ invert(self.odometry_offset)
            self.correction = MAP_FROM_WORLD[self.pose_storey] @ error @ world_from_odom
        if self.pipeline:
            self.pipeline.add_transform("odom", FLOOR_FRAME, self.odom_from_floor, self.now)
            if self.now % (2 * STEP) == 0:
                self.pipeline.add_transform("map", "odom", self.correction, self.now + SECOND)
            if self.now % FRAME_PERIOD == 0:
                self.shots.extend(self.shoot(name) for name in self.robot.cameras)

    def camera_pose(self, name):
        flaws = self.flaws
        bent = invert(camera_mount(0, 0)) @ camera_mount(0, flaws.tilt_error, flaws.roll_error)
        dive = camera_mount(0, math.degrees(self.base.pitch)) @ invert(camera_mount(0, 0))
        return self.base.pose @ dive @ self.robot.cameras[name] @ bent

    def shoot(self, name):
        scene = Scene(AISLE.panorama, AISLE.floor, radius=40, solids=WALLS)
        scene.spills = [thing.shape for thing in self.here("liquid")]
        scene.panes = [thing.shape for thing in self.here("glass")]
        pose = self.camera_pose(name)
        view = View(scene, CAMERA, pose)
        masks = spoilt_masks(view, self.rng) if self.is_spoilt else exact_masks(view)
        if self.is_in_lift:
            masks = {layer: 0 * mask for layer, mask in masks.items()}
        elif self.drop and name != "rear":
            masks["liquid"] = cv2.circle(masks["liquid"].copy(), np.int32(self.drop), 5, 1, -1)
        rays = CAMERA.pixel_rays
        points = (rays * (view.depth.ravel() / rays[:, 2])[:, None]) @ pose[:3, :3].T + pose[:3, 3]
        x, y = np.nan_to_num(30 * (points[:, :2] + points[:, 2:]), posinf=0, neginf=0).astype(int).T
        grey = self.light * (130 + GRAIN[x % 256, y % 256]) + self.rng.normal(0, 1, len(x))
        picture = cv2.merge([grey.clip(0, 255).astype(np.uint8).reshape(view.depth.shape)] * 3)
        return self.now, name, (masks, self.checks[name](picture))

    def step(self):
        while self.shots and self.now - self.shots[0][0] >= LATENCY:
            taken, name, seen = self.shots.popleft()
            stamp = taken + round(self.flaws.stamp_offset * SECOND)
            add_image(self.pipeline, name, seen, stamp, self.now)
        outputs = self.pipeline.step(self.now)
        self.take(outputs)
        for layer, grid in outputs.grids.items():
            self.guard.set_hazards(layer, grid.content)
        if clean := outputs.clean_floor:
            self.guard.set_clean_floor(clean.content, clean.stamp, self.now)
        if outputs.hazards:
            least = min((hazard.area for hazard in outputs.hazards.content), default=1)
            assert least >= MapSettings().min_area, f"a speck of {least} m2 is on the map"
        if outputs.mapped and not (self.is_slipping or self.is_in_lift):
            self.note_confirmed(outputs)

    def take(self, outputs):
        """Events are sent again at each start, and the log takes each once."""
        for change in outputs.changes:
            if change["event"] != "map":
                self.events[change["id"], change["event"], change["time"]] = change

    # The truth

    def add(self, layer, shape, points):
        self.things.append(Thing(layer, self.storey, shape, points, self.now))

    def here(self, layer=None):
        there = (t for t in self.things if t.storey == self.storey and t.until > self.now)
        return [thing for thing in there if layer in (None, thing.layer)]

    def gaps(self, points, pose=None):
        pose = self.base.pose if pose is None else pose
        return self.robot.footprint.distance(move_xy(invert(pose), points))

    def is_blocked(self, pose):
        gaps = [
            (self.gaps(d.points, pose).min(), self.gaps(d.points).min()) for d in self.here("glass")
        ]
        return np.abs(pose[:2, 3]).max() > ROOM - 1 or any(
            new < min(old, -0.01) for new, old in gaps
        )

    def is_free(self, place, room):
        marks = move_xy(self.world_from_odom, self.pipeline.marks("liquid")[0])
        taken = np.vstack([marks, *(t.points for t in self.things if t.storey == self.storey)])
        return np.abs(place).max() < ROOM - 1 and (np.hypot(*(taken - place).T) > room).all()

    def in_view(self, points, name, border=0.0):
        in_camera = move_xy3(invert(self.camera_pose(name)), points)
        positions, in_view = CAMERA.project(in_camera.astype(np.float32))
        return in_view & (np.abs(positions - 0.5) < 0.5 - border).all(axis=1), positions

    def note_confirmed(self, outputs):
        """A point is confirmed once it is in view and well inside the marks, with room to stop."""
        speed = self.robot.footprint.sweep_speed(self.base.velocity)
        for thing in self.here():
            if not (grid := outputs.grids.get(thing.layer)):
                continue
            is_new = ~thing.is_confirmed & (self.gaps(thing.points) > 0.1 + speed * (0.5 + speed))
            is_new &= np.any([self.in_view(thing.points, n)[0] for n in self.robot.cameras], axis=0)
            if not is_new.any() or not len(marks := grid.content.marked()):
                continue
            marks = KDTree(move_xy(self.world_from_odom, marks))
            if thing.layer == "liquid":
                is_marked = marks.query(thing.points, 9)[0][:, -1] < 0.1
            else:  # and so is the pane for 0.1 m to either side
                is_near = marks.query(thing.points)[0] < 0.05
                is_marked = np.convolve(is_near, np.ones(5), "same") == 5
            thing.is_confirmed |= is_new & is_marked

    def is_seen_clean(self, points):
        """Which points a camera has a good look at: near, on open floor, and clear of things."""
        is_seen = np.zeros(len(points), bool)
        for name in self.robot.cameras:
            eye = self.camera_pose(name)[:2, 3]
            in_view, positions = self.in_view(points, name, border=0.12)
            in_view &= np.hypot(*(points - eye).T) < 1.3
            if self.drop and name != "rear":
                in_view &= np.hypot(*(positions * (96, 72) - self.drop).T) > 18
            for door in self.here("glass"):
                on_the_way = np.linspace(eye, points, 20)
                in_view &= KDTree(door.points).query(on_the_way)[0].min(axis=0) > 0.5
            is_seen |= in_view
        for spill in self.here("liquid"):
            is_seen &= KDTree(spill.points).query(points)[0] > 0.4
        return is_seen & (np.abs(points).max(axis=1) < ROOM - 0.5)

    def is_dirt(self, event):
        stamp = datetime.fromisoformat(event["time"]).timestamp() * SECOND
        return event["layer"] == "liquid" and any(a <= stamp <= b for a, b in self.drops)

    def owner(self, event, spills):
        """The spill that was there, under one of the poses that the localiser has given."""
        stamp = datetime.fromisoformat(event["time"]).timestamp() * SECOND
        storey = 1 + sum(ride < stamp for ride in self.rides) % 2
        gaps = {
            spill: min(
                math.dist(move_xy(MAP_FROM_WORLD[storey] @ error, spill.centre), event["centre"])
                for error in self.errors
            )
            for spill in spills
            if spill.storey == storey and spill.since <= stamp <= spill.until + SECOND
        }
        return min(gaps, key=gaps.get, default=None)


def move_xy3(a_from_b, xy):
    return xy @ a_from_b[:3, :2].T + a_from_b[:3, 3]


def fault(seed):
    """Returns the promise that this seed's drive broke, and what had happened, or None."""
    with TemporaryDirectory() as folder:
        mixed = Mixed(seed, Path(folder))
        try:
            mixed.run()
        except AssertionError as error:
            place = np.round(xy_yaw(mixed.base.pose), 2)
            return f"{error} at {mixed.now / SECOND - 1000:.1f} s, {place}: {', '.join(mixed.log)}"
        finally:
            mixed.pipeline and mixed.pipeline.close()
    return None


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        if found := fault(seed):
            print(seed, found, flush=True)
