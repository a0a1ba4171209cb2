"""Messages in, costmaps out: all of the hazard node but ROS. Replay and the simulators run it too.

Inputs go in through `add_*`, and `step` returns what is to be published. Messages are read by their
fields alone, so rclpy's and rosbags' both do. Times are nanoseconds, and `now` is the node's clock.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from lqdm_core.arrays import Array
from lqdm_core.costmap.costmaps import Costmaps
from lqdm_core.costmap.keepout import KeepoutMask
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import SECOND, FrameTree
from lqdm_core.geometry.poses import move_xy, translation_and_quaternion
from lqdm_core.geometry.upright import quarter_turns
from lqdm_core.mapping.clean_floor import mark_blind
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.observation.observe import image_positions, observe
from lqdm_core.outputs import Output, Outputs, Status
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.synchronizer import CameraSynchronizer
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import HAZARD_LAYERS, CameraSettings, MapSettings
from lqdm_core.sites.by_hand import ByHand
from lqdm_core.sites.expected import ExpectedMarks
from lqdm_core.sites.hazards import Hazard
from lqdm_core.sites.listing import Views
from lqdm_core.sites.registry import HazardRegistry

CLOCK_JUMP = 2 * SECOND  # a shorter step back is waited out
PERIODS = {"cloud": SECOND // 10, "hazards": SECOND // 2, "refresh": SECOND}


class HazardPipeline:
    def __init__(
        self,
        settings: MapSettings,
        cameras: dict[str, CameraSettings] | None = None,
        on_wall_time: bool = False,
        folder: Path | None = None,
    ) -> None:
        """The one camera of a robot that has no more is named "". Hazards are saved in `folder`."""
        cameras = cameras or {name: CameraSettings() for name in settings.cameras or [""]}
        self._cameras = {name: CameraSynchronizer(own, settings) for name, own in cameras.items()}
        self._tf, self._map = FrameTree(), HazardMap(settings)
        self._registry = registry = HazardRegistry(self._map, folder, on_wall_time)
        self._costmaps = Costmaps(self._map, registry)
        self._expected, self._views = ExpectedMarks(registry.tracker), Views(registry.tracker)
        self.by_hand = ByHand(registry.sites, self.publish_again)
        self.start_warning = registry.saver and registry.saver.warning
        self._on_wall_time = on_wall_time
        self.is_guarded = False  # a guard keeps the robot off the floor of a camera that is down
        self._now = 0
        self._slots: dict[str, int] = {}  # of each period, the last one served
        self._mapped_at: dict[str, int] = {}  # by layer
        self._sent: dict[str, Any] = {}
        self._kept_because: dict[tuple[str, str], str | None] = {}  # by camera and layer

    def close(self) -> None:
        self._registry.close(self._costmaps.clearing_blocks)

    def finish(self) -> Outputs:
        """At the end of a recording: reports the hazards that have had no time to last."""
        outputs = Outputs()
        self._list_hazards(outputs, report_all=True)
        return outputs

    @property
    def settings(self) -> MapSettings:
        return self._map.settings

    @settings.setter
    def settings(self, settings: MapSettings) -> None:
        self._map.settings = settings
        for camera in self._cameras.values():
            camera.settings = settings

    # Inputs. The content of a mask or of depth is an image message, or its decoded array.

    def add_transforms(self, message: Any, static: bool) -> None:
        self._tf.add_message(message, static)

    def add_transform(self, parent: str, child: str, pose: Array, stamp: int | None = None) -> None:
        """`pose` is parent_from_child. With no stamp it is static."""
        translation, rotation = translation_and_quaternion(pose)
        self._tf.add(parent, child, (*translation, *rotation), stamp)

    def add_camera_info(self, camera: str, info: Any, now: int) -> None:
        """`info` is a `sensor_msgs/CameraInfo` or a `Camera`."""
        self._camera(camera, now).add_camera_info(info, now)

    def add_class_names(self, camera: str, layer: str, names: dict[int, str]) -> None:
        self._cameras[camera].add_class_names(layer, names)

    def add_picture_info(self, camera: str, picture: Stamped) -> None:
        self._camera(camera, picture.arrived).add_picture_info(picture)

    def add_mask(self, camera: str, layer: str, mask: Stamped) -> None:
        self._camera(camera, mask.arrived).add_mask(layer, mask)

    def add_depth(self, camera: str, depth: Stamped) -> None:
        self._camera(camera, depth.arrived).add_depth(depth)

    def add_footprint(self, footprint: Footprint) -> None:
        self._costmaps.footprint = footprint
        self._expected.add_footprint(footprint)

    def add_static_map(self, message: Any, for_keepout_mask: bool = False) -> None:
        self._registry.sites.add_static_map(message, self._now)
        if for_keepout_mask:
            self._costmaps.keepout = KeepoutMask(message)

    def step(self, now: int) -> Outputs:
        """Call it after each input, and at least every 0.1 s."""
        self._set_time(now)
        slots = {name: now // period for name, period in PERIODS.items()}
        due = {name for name, slot in slots.items() if slot != self._slots.get(name)}
        self._slots, outputs = slots, Outputs()
        pose = self._follow_robot(now) if due or self.pending_masks else None
        self._map_frames(now, outputs)
        if outputs.mapped:
            outputs.clean_floor = self._clean_floor(now, pose[1]) if pose else None
        if "cloud" in due:
            outputs.cloud = self._build_cloud(now, *pose) if pose else None
            for name in self._cameras:
                turns = self.quarter_turns(name)
                if turns is not None and self._has_changed(f"{name}/quarter_turns", turns):
                    outputs.quarter_turns[name] = turns
        if "hazards" in due:
            self._list_hazards(outputs)
        if "refresh" in due:
            # A grid that no mask has refreshed still follows the robot, and shows any reset.
            if pose:
                self._costmaps.centre = pose[1][:2, 3]
            for layer in HAZARD_LAYERS:
                if abs(now - self._mapped_at.get(layer, -SECOND)) >= PERIODS["refresh"]:
                    outputs.grids[layer] = self._grid(layer, now)
            outputs.keepout_mask = self._keepout_mask(now)
        return outputs

    def publish_again(self) -> None:
        """Makes the grids and the hazards due at the next step."""
        self._slots, self._mapped_at = {}, {}

    # Questions. Places are in the odometry frame.

    def status(self, now: int) -> Status:
        errors, warnings = self._errors(now), []
        for name, camera in self._cameras.items():
            if (fault := camera.fault(now)) and camera.camera.optional:
                warnings.append(f"optional camera {name}: {fault}")
            elif fault and not errors:
                warnings.append(f"camera {name}: {fault}; the guard keeps the robot off its floor")
            warnings += [f"camera {name}: {why}" if name else why for why in camera.warnings()]
        reasons = dict.fromkeys(filter(None, self._kept_because.values()))
        warnings += [f"a hazard looks gone, and is kept: {why}" for why in reasons]
        warnings += self._registry.warnings()
        if (keepout := self._costmaps.keepout) and keepout.problem:
            warnings.append(keepout.problem)
        topics = [t for camera in self._cameras.values() for t in camera.hazard_topics.values()]
        warnings += self.settings.unknown_classes([topic.class_names for topic in topics])
        values = self._registry.values() | {"dropped": sum(topic.dropped for topic in topics)}
        return Status(errors, warnings, values)

    def hazards(self, most: int | None = None) -> list[Hazard]:
        """All of this site's, or per layer the `most` that are nearest to the robot."""
        self._registry.tracker.regroup()
        return [record.described(self.odom_from_memory) for record in self._registry.nearest(most)]

    def marks(self, layer: str) -> tuple[Array, Array]:
        return self._costmaps.marks(layer)

    @property
    def odom_from_memory(self) -> Array:
        return self._map.odom_from_memory

    def lookup(self, target: str, source: str, stamp: int | None = None) -> Array:
        """target_from_source, from TF."""
        return self._tf.lookup(target, source, stamp)

    def quarter_turns(self, camera: str, frame_id: str = "") -> int | None:
        """What makes this camera's pictures upright, once TF says."""
        own = self._cameras[camera]
        with suppress(LqdmError):
            return quarter_turns(self._locator.mounting(own.camera, frame_id or own.frame_id, None))
        return None

    @property
    def pending_masks(self) -> int:
        """The longest queue of masks that still wait for something."""
        topics = (t for camera in self._cameras.values() for t in camera.hazard_topics.values())
        return max((len(topic.pending) for topic in topics), default=0)

    def dropped_masks(self, camera: str, layer: str) -> tuple[int, str | None]:
        """How many were not used, and why the last one was not."""
        topic = self._cameras[camera].hazard_topics[layer]
        return topic.dropped, topic.problem

    @property
    def _locator(self) -> Locator:
        return Locator(self._tf, self.settings)

    def _camera(self, name: str, now: int) -> CameraSynchronizer:
        self._set_time(now)
        return self._cameras[name]

    def _set_time(self, now: int) -> None:
        """When the clock jumps back, poses start again.

        So do hazards if it is a bag's or a simulator's. Setting a wall clock mops nothing up.
        """
        if now < self._now - CLOCK_JUMP:
            self._tf.forget_motion()
            self._map.restart_clock(forget_place=not self._on_wall_time)
            for camera in self._cameras.values():
                camera.restart()
            if not self._on_wall_time:
                self._registry.sites.start_again()
                self.publish_again()
        self._now = self._registry.tracker.now = now

    def _follow_robot(self, now: int) -> tuple[int, Array] | None:
        """Bring the map up to the newest pose. Returns its stamp and odom_from_floor, if fresh."""
        try:
            stamp, odom_from_floor = self._locator.newest_pose(now)
        except LqdmError:
            return None
        global_from_odom = self._locator.from_odom(self.settings.global_frame, stamp)
        self._registry.sites.follow(stamp, odom_from_floor, global_from_odom)
        self._expected.follow(stamp, odom_from_floor[:2, 3])
        return stamp, odom_from_floor

    def _map_frames(self, now: int, outputs: Outputs) -> None:
        hazard_map, stamps = self._map, dict[str, int]()
        for number, (name, camera) in enumerate(self._cameras.items()):
            for frame in camera.frames(now, self._locator, hazard_map.drift.memory_from_odom_at):
                xy = frame.view.origin
                known = hazard_map.known_near(frame.layer, xy)
                seen, floor = observe(frame, known, self.settings)
                self._expected.take_out(frame, known, seen, floor)
                self._kept_because[name, frame.layer] = seen.kept_because
                self._views.add(name, frame, seen.marked.keys)
                if len(confirmed := hazard_map.integrate(frame, seen, number)):
                    positions = image_positions(frame, confirmed, self.settings.resolution)
                    camera.add_confirmed(frame.layer, confirmed, positions)
                hazard_map.clean_floor.record(floor, frame.stamp, xy, self.settings)
                self._costmaps.centre = move_xy(hazard_map.odom_from_memory, xy)
                stamps[frame.layer] = max(frame.stamp, stamps.get(frame.layer, 0))
                outputs.mapped += 1
        outputs.grids = {layer: self._grid(layer, stamp) for layer, stamp in stamps.items()}
        self._mapped_at |= dict.fromkeys(stamps, now)

    def _list_hazards(self, outputs: Outputs, report_all: bool = False) -> None:
        in_odom, in_site, outputs.changes = self._registry.update(
            self._costmaps.clearing_blocks, report_all
        )
        if in_odom is not None:
            outputs.hazards = Output(self._now, self.settings.map_frame, in_odom)
        if in_site is not None:
            outputs.site_hazards = Output(
                self._now, self._registry.sites.current.info.frame, in_site
            )
        outputs.views = self._views.take(self.quarter_turns)

    def _errors(self, now: int) -> list[str]:
        faults = {name: camera.fault(now) for name, camera in self._cameras.items()}
        needed = [name for name, own in self._cameras.items() if not own.camera.optional]
        errors = [
            f"camera {name}: {fault}" if name else fault
            for name, fault in faults.items()
            if fault and ((name in needed and not self.is_guarded) or all(faults.values()))
        ]
        try:
            self._locator.newest_pose(now)
        except LqdmError as error:
            errors.append(f"no fresh pose: {error}")
        return errors

    def _has_changed(self, name: str, value: Any) -> bool:
        before, self._sent[name] = self._sent.get(name), value
        return bool(before != value)

    def _grid(self, layer: str, stamp: int) -> Output:
        return Output(stamp, self.settings.map_frame, self._costmaps.grid(layer))

    def _clean_floor(self, now: int, odom_from_floor: Array) -> Output | None:
        """Once per picture, with the stamp of the stalest view that the robot needs."""
        views = {
            camera: min(topic.used or 0 for topic in camera.hazard_topics.values())
            for camera in self._cameras.values()
            if not (camera.fault(now) or camera.is_overdue(now))
        }
        if not views or self._errors(now):
            return None
        needed = [stamp for camera, stamp in views.items() if not camera.camera.optional]
        stamp = min(needed, default=max(views.values()))
        if not self._has_changed("clean_floor", stamp):
            return None
        grid, reach = self._costmaps.clean_floor(stamp), self.settings.max_range
        for camera in self._cameras.values():
            if camera not in views and not camera.camera.optional:
                mark_blind(grid, odom_from_floor, camera.coverage(self._locator), reach)
        return Output(stamp, self.settings.map_frame, grid)

    def _build_cloud(self, now: int, stamp: int, odom_from_floor: Array) -> Output | None:
        if self._errors(now):
            return None
        global_from_odom = self._locator.from_odom(self.settings.global_frame, stamp)
        points = self._costmaps.cloud(now, odom_from_floor, global_from_odom)
        return Output(stamp, self.settings.floor_frame, points)

    def _keepout_mask(self, now: int) -> Output | None:
        if not (keepout := self._costmaps.keepout):
            return None
        map_from_odom = self._locator.from_odom(keepout.frame, self._map.drift.stamp or now)
        mask = self._costmaps.keepout_mask(keepout, map_from_odom)
        return mask and Output(now, keepout.frame, mask)
