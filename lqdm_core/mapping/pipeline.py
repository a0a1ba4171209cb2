"""Messages in, costmaps out: all of the hazard node but ROS. Replay and the simulators run it too.

Inputs go in through `add_*`, and `step` returns what is to be published. Messages are read by their
fields alone, so rclpy's and rosbags' both do. Times are nanoseconds, and `now` is the node's clock.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND, ClockOffset
from lqdm_core.geometry import cells
from lqdm_core.geometry.camera import quarter_turns
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import FrameTree
from lqdm_core.geometry.poses import move_xy, translation_and_quaternion
from lqdm_core.mapping.camera.locator import Locator
from lqdm_core.mapping.camera.synchronizer import CameraSet, CameraSynchronizer
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.costmap.costmaps import Costmaps
from lqdm_core.mapping.costmap.grids import KeepoutMask
from lqdm_core.mapping.hazards import doubt
from lqdm_core.mapping.hazards.floor import CleanFloor, mark_blind
from lqdm_core.mapping.hazards.hazard import HazardSummary
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.hazards.mapper import Mapper
from lqdm_core.mapping.hazards.reports import PROVISIONAL_WAIT
from lqdm_core.mapping.outputs import Output, Outputs, Status
from lqdm_core.mapping.settings import HAZARD_LAYERS, CameraSettings, MapSettings
from lqdm_core.mapping.sites.formats import Stored
from lqdm_core.mapping.sites.listing import HazardList, PhotoCandidates, nearest
from lqdm_core.mapping.sites.operator_commands import OperatorCommands
from lqdm_core.mapping.sites.sites import Sites
from lqdm_core.mapping.sites.store import Saver

CLOCK_JUMP = 2 * SECOND  # a shorter step back is waited out
REPORT_AFTER = 3 * SECOND  # as long as a false mark takes to clear
PERIODS = {"cloud": SECOND // 10, "hazards": SECOND // 2, "refresh": SECOND}


class StampedPose(NamedTuple):
    stamp: int
    odom_from_floor: Array


class HazardPipeline:
    def __init__(
        self,
        settings: MapSettings,
        cameras: dict[str, CameraSettings] | None = None,
        on_wall_time: bool = False,
        folder: Path | None = None,
    ) -> None:
        """Starts from the hazards saved in `folder`, if any. A robot's only camera is named ""."""
        self._saver = Saver(folder, settings.resolution) if folder else None
        stored = self._saver.stored if self._saver else Stored()
        self.start_warning = self._saver and self._saver.warning
        cameras = cameras or {name: CameraSettings() for name in settings.cameras or [""]}
        self._cameras = CameraSet(cameras, settings, stored.mountings)
        self._tf = FrameTree()
        self._clock_offset = ClockOffset()
        self._map = HazardMap(settings)
        self._map.last_id = stored.last_id
        self._map.reports.resume(stored.reports, stored.sites)
        self._mapper = Mapper(self._map)
        self._sites = Sites(self._map, stored, on_wall_time)
        self._costmaps = Costmaps(self._map, stored.clearing_blocks)
        self._in_odom = HazardList()
        self._in_site = HazardList()
        self._photos = PhotoCandidates()
        self.operator = OperatorCommands(self._map, self._sites, self.publish_again)
        self._on_wall_time = on_wall_time
        self._now = 0
        self._slots: dict[str, int] = {}  # of each period, the last one served
        self._mapped_at: dict[str, int] = {}  # by layer
        self._sent: dict[str, Any] = {}
        self._kept_because: dict[tuple[str, str], str | None] = {}  # by camera and layer

    def close(self) -> None:
        if self._saver:
            self._saver.close(self._state())

    def finish(self) -> Outputs:
        """Returns the last outputs of a recording, with the reports that had no time to open."""
        outputs = Outputs()
        self._list_hazards(outputs, report_after=0)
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
        """Takes parent_from_child as `pose`. With no stamp it is static."""
        translation, rotation = translation_and_quaternion(pose)
        self._tf.add(parent, child, (*translation, *rotation), stamp)

    def add_camera_info(self, camera: str, info: Any, now: int) -> None:
        """Takes a `sensor_msgs/CameraInfo` or a `Camera`."""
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
        self._map.footprint = footprint

    def add_static_map(self, message: Any, for_keepout_mask: bool = False) -> None:
        self._sites.add_static_map(message, self._now)
        if for_keepout_mask:
            self._costmaps.keepout = KeepoutMask(message)

    def step(self, now: int) -> Outputs:
        """Returns what is due. Call it after each input, and at least every 0.1 s."""
        self._set_time(now)
        slots = {name: now // period for name, period in PERIODS.items()}
        has_work = slots != self._slots or self.pending_masks
        pose = self._follow_robot(now) if has_work else None
        due = {name for name, slot in slots.items() if slot != self._slots.get(name)}
        self._slots = slots

        outputs = Outputs()
        self._map_frames(now, outputs)
        if pose and outputs.mapped:
            outputs.clean_floor = self._clean_floor(now, pose.odom_from_floor)
        elif pose and "cloud" in due and self._cameras.creeps_blind(now, self.settings.guarded):
            self._map.clean_floor = CleanFloor()
            outputs.clean_floor = self._in_map_frame(now, self._costmaps.clean_floor(now))
        if "cloud" in due:
            outputs.cloud = self._build_cloud(now, *pose) if pose else None
            outputs.quarter_turns = self._changed_quarter_turns()
        if "hazards" in due:
            self._list_hazards(outputs, self._report_after())
        if "refresh" in due:
            self._refresh_grids(now, pose, outputs)
        return outputs

    def publish_again(self) -> None:
        """Makes the grids and the hazards due at the next step."""
        self._slots = {}
        self._mapped_at = {}

    # Questions. Places are in the odometry frame.

    def status(self, now: int) -> Status:
        errors = self._errors(now)
        warnings = self._cameras.warnings(now, is_cloud_stopped=bool(errors))
        if wrong_clock := self._clock_offset.problem(now):
            warnings.insert(0, wrong_clock)
        reasons = dict.fromkeys(filter(None, self._kept_because.values()))
        warnings += [f"a hazard looks gone, and is kept: {why}" for why in reasons]
        keepout = self._costmaps.keepout
        store = self._saver and self._saver.store
        warnings += [each.problem for each in (self._map, store, keepout) if each and each.problem]
        warnings += self._sites.warnings
        topics = self._cameras.hazard_topics
        warnings += self.settings.unknown_classes([topic.class_names for topic in topics])
        doubts = (self.settings.cheap_doubt(topic.class_names) for topic in topics)
        warnings += dict.fromkeys(filter(None, doubts))
        site = self._map.site
        values = {
            "site": site.info.name,
            "hazards": int(site.index["is_active"].sum()),
            "cells": site.cell_count,
            "saved_cells_waiting": self._sites.waiting,
            "dropped": sum(topic.dropped for topic in topics),
        }
        return Status(errors, warnings, values)

    def hazards(self, most: int | None = None) -> list[HazardSummary]:
        """Returns all of this site's, or per layer the `most` that are nearest to the robot."""
        return [hazard.summary(self.odom_from_anchor) for hazard in nearest(self._map, most)]

    def marks(self, layer: str) -> tuple[Array, Array]:
        return self._costmaps.marks(layer)

    @property
    def odom_from_anchor(self) -> Array:
        return self._map.anchor.odom_from_anchor

    @property
    def place(self) -> Array:
        """The robot's x and y in the anchor frame."""
        return self._map.anchor.robot_xy

    def lookup(self, target: str, source: str, stamp: int | None = None) -> Array:
        """Returns target_from_source, from TF."""
        return self._tf.lookup(target, source, stamp)

    def quarter_turns(self, camera: str, frame_id: str = "") -> int | None:
        """Returns the turns that make this camera's images upright, once TF says."""
        own = self._cameras[camera]
        with suppress(LqdmError):
            return quarter_turns(
                self._locator.mounting(own.camera_settings, frame_id or own.frame_id, None)
            )
        return None

    @property
    def pending_masks(self) -> int:
        """The longest queue of masks that still wait for something."""
        return max((len(topic.pending) for topic in self._cameras.hazard_topics), default=0)

    def dropped_masks(self, camera: str, layer: str) -> tuple[int, str | None]:
        """Returns how many were not used, and why the last one was not."""
        topic = self._cameras[camera].hazard_topics[layer]
        return topic.dropped, topic.problem

    @property
    def _locator(self) -> Locator:
        return Locator(self._tf, self.settings)

    def _camera(self, name: str, now: int) -> CameraSynchronizer:
        self._set_time(now)
        return self._cameras[name]

    def _set_time(self, now: int) -> None:
        """Takes the time. When it has jumped back, poses start again.

        So do hazards if it is a bag's or a simulator's. Setting a wall clock mops nothing up.
        """
        has_jumped = now < self._now - CLOCK_JUMP
        self._now = self._map.reports.now = now
        if self._on_wall_time and now:
            self._map.reports.follow_wall_clock()
        if has_jumped:
            self._tf.forget_motion()
            self._map.anchor.restart_clock()
            self._map.clean_floor = CleanFloor()
            for camera in self._cameras.values():
                camera.restart_clock()
            if not self._on_wall_time:
                self._sites.start_again()
            self._break_with_the_past()

    def _break_with_the_past(self) -> None:
        """Forgets the last masks, which the next cannot be compared with, and republishes all."""
        self._mapper.forget_masks()
        for camera in self._cameras.values():
            camera.forget_motion()
        self.publish_again()

    def _follow_robot(self, now: int) -> StampedPose | None:
        """Brings the map up to the newest pose, and returns that pose if it is fresh."""
        locator = self._locator
        try:
            self._clock_offset.add(locator.newest_stamp(now), now)
            stamp, odom_from_floor = locator.newest_pose(now)
        except LqdmError:
            return None
        hazard_map = self._map
        anchor = hazard_map.anchor
        if stamp < anchor.stamp:
            return StampedPose(stamp, odom_from_floor)
        if not anchor.has_pose:
            self._sites.resume(stamp, odom_from_floor)
        site = hazard_map.site
        odometer = anchor.odometer
        has_leapt = anchor.follow_odometry(stamp, odom_from_floor, locator.odometry_period())
        global_from_odom = locator.newest_correction()
        jump = None if global_from_odom is None else anchor.follow_localiser(global_from_odom)
        if jump:
            doubt.take_jump(hazard_map, jump)
        self._sites.choose(global_from_odom)
        if not hazard_map.is_provisional:
            doubt.trust_pose(hazard_map)
        if has_leapt or jump or site is not hazard_map.site:
            self._break_with_the_past()
        # Wheels slip, so it has driven only if no camera says otherwise.
        is_seen_moving = all(camera.is_healthy for camera in self._cameras.values())
        hazard_map.follow_robot(has_driven=anchor.odometer > odometer and is_seen_moving)
        return StampedPose(stamp, odom_from_floor)

    def _map_frames(self, now: int, outputs: Outputs) -> None:
        anchor = self._map.anchor
        stamps: dict[str, int] = {}
        for number, (name, camera) in enumerate(self._cameras.items()):
            for frame in camera.frames(
                now, self._locator, anchor.anchor_from_odom, anchor.leapt_at
            ):
                detected, new_cells, kept_because = self._mapper.add(frame, number)
                self._kept_because[name, frame.layer] = kept_because
                self._photos.add(name, frame, detected)
                if len(new_cells):
                    offsets = cells.centres(new_cells, self.settings.resolution) - frame.view.origin
                    camera.add_confirmed(
                        frame.layer, new_cells, frame.view.nearest_in_view(offsets)
                    )
                self._costmaps.centre = move_xy(anchor.odom_from_anchor, frame.view.origin)
                stamps[frame.layer] = max(frame.stamp, stamps.get(frame.layer, 0))
                outputs.mapped += 1
        outputs.grids = {layer: self._grid(layer, stamp) for layer, stamp in stamps.items()}
        self._mapped_at |= dict.fromkeys(stamps, now)

    def _refresh_grids(self, now: int, pose: StampedPose | None, outputs: Outputs) -> None:
        """Adds the grids that no mask has refreshed, so they follow the robot and any reset."""
        if pose:
            self._costmaps.centre = pose.odom_from_floor[:2, 3]
        for layer in HAZARD_LAYERS:
            if abs(now - self._mapped_at.get(layer, -SECOND)) >= PERIODS["refresh"]:
                outputs.grids[layer] = self._grid(layer, now)
        outputs.keepout_mask = self._keepout_mask(now)

    def _changed_quarter_turns(self) -> dict[str, int]:
        changed = {}
        for name in self._cameras:
            turns = self.quarter_turns(name)
            if turns is not None and self._has_changed(f"{name}/quarter_turns", turns):
                changed[name] = turns
        return changed

    def _report_after(self) -> int:
        """Returns how long a report waits. Under a doubtful pose, it may be a known hazard's."""
        is_unplaced = not self._map.site.is_known and self._sites.waiting
        return PROVISIONAL_WAIT if is_unplaced or self._map.has_older_hazards else REPORT_AFTER

    def _list_hazards(self, outputs: Outputs, report_after: int) -> None:
        hazard_map = self._map
        if hazard_map.anchor.has_pose:
            hazard_map.age()
        hazard_map.reports.update(self._sites.all, report_after, hazard_map.is_fading)
        if self._saver:
            self._saver.save(self._state())
        outputs.changes = hazard_map.reports.take(self._sites.all)
        outputs.views = self._photos.take(hazard_map.reports.store, self.quarter_turns)
        hazards = nearest(hazard_map)
        site = hazard_map.site

        def listed(own: HazardList, frame: str, frame_from_anchor: Array) -> Output | None:
            summaries = own.update(hazards, frame, frame_from_anchor, hazard_map.anchor.robot_xy)
            return None if summaries is None else Output(self._now, frame, summaries)

        outputs.hazards = listed(self._in_odom, self.settings.map_frame, self.odom_from_anchor)
        outputs.site_hazards = listed(self._in_site, site.info.frame, site.frame_from_anchor)

    def _state(self) -> Stored:
        return Stored(
            self._sites.all,
            self._sites.place,
            self._costmaps.clearing_blocks,
            self._map.last_id,
            self._map.reports.saved(),
            {name: camera.saved_mounting for name, camera in self._cameras.items()},
        )

    def _errors(self, now: int) -> list[str]:
        errors = self._cameras.errors(now, self.settings.guarded)
        try:
            self._locator.newest_pose(now)
        except LqdmError as error:
            errors.append(f"no fresh pose: {error}")
        return errors

    def _has_changed(self, name: str, value: Any) -> bool:
        before = self._sent.get(name)
        self._sent[name] = value
        return bool(before != value)

    def _in_map_frame(self, stamp: int, content: Any) -> Output:
        return Output(stamp, self.settings.map_frame, content)

    def _grid(self, layer: str, stamp: int) -> Output:
        return self._in_map_frame(stamp, self._costmaps.grid(layer))

    def _clean_floor(self, now: int, odom_from_floor: Array) -> Output | None:
        """Returns it once per image, with the stamp of the stalest view that the robot needs."""
        views = self._cameras.fresh_views(now)
        if not views or self._errors(now):
            return None
        needed = [stamp for camera, stamp in views.items() if not camera.is_optional]
        stamp = min(needed, default=max(views.values()))
        if not self._has_changed("clean_floor", stamp):
            return None
        grid = self._costmaps.clean_floor(stamp)
        for camera in self._cameras.values():
            if camera not in views and not camera.is_optional:
                view = camera.coverage(self._locator)
                mark_blind(grid, odom_from_floor, view, self.settings.max_range)
        return self._in_map_frame(stamp, grid)

    def _build_cloud(self, now: int, stamp: int, odom_from_floor: Array) -> Output | None:
        if self._errors(now):
            return None
        global_from_odom = self._locator.from_odom(self.settings.global_frame, stamp)
        points = self._costmaps.cloud(now, odom_from_floor, global_from_odom)
        return Output(stamp, self.settings.floor_frame, points)

    def _keepout_mask(self, now: int) -> Output | None:
        if not (keepout := self._costmaps.keepout):
            return None
        map_from_odom = self._locator.from_odom(keepout.frame, self._map.anchor.stamp or now)
        mask = self._costmaps.keepout_mask(keepout, map_from_odom)
        return mask and Output(now, keepout.frame, mask)
