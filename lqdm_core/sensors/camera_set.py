"""All of a robot's cameras, and what it means for the robot when some are down."""

from typing import Any

from lqdm_core.sensors.synchronizer import CameraSynchronizer
from lqdm_core.sensors.topic import Topic
from lqdm_core.settings import CameraSettings, MapSettings


class CameraSet(dict[str, CameraSynchronizer]):
    """By name. Times are nanoseconds on the node's clock."""

    def __init__(
        self, cameras: dict[str, CameraSettings], settings: MapSettings, mountings: dict[str, Any]
    ) -> None:
        for name, camera in cameras.items():
            self[name] = CameraSynchronizer(camera, settings, mountings.get(name))

    @property
    def hazard_topics(self) -> list[Topic]:
        return [topic for camera in self.values() for topic in camera.hazard_topics.values()]

    def creeps_blind(self, now: int, is_guarded: bool) -> bool:
        """Returns whether a guard lets the robot creep on: all cameras are optional and down."""
        are_all_optional = all(camera.is_optional for camera in self.values())
        return is_guarded and are_all_optional and not self.fresh_views(now)

    def fresh_views(self, now: int) -> dict[CameraSynchronizer, int]:
        """Returns each camera that is up, with the stamp of its last mapped picture."""
        return {
            camera: min(topic.used or 0 for topic in camera.hazard_topics.values())
            for camera in self.values()
            if not (camera.fault(now) or camera.is_overdue(now))
        }

    def errors(self, now: int, is_guarded: bool) -> list[str]:
        """Returns the faults that stop the cloud."""
        faults = {name: camera.fault(now) for name, camera in self.items()}
        is_blind = all(faults.values()) and not self.creeps_blind(now, is_guarded)
        errors = []
        for name, fault in faults.items():
            is_covered = is_guarded or self[name].is_optional
            if fault and (is_blind or not is_covered):
                errors.append(_named(name, fault))
        return errors

    def warnings(self, now: int, is_cloud_stopped: bool) -> list[str]:
        warnings = []
        for name, camera in self.items():
            fault = camera.fault(now)
            if fault and camera.is_optional:
                warnings.append(f"optional camera {name}".strip() + f": {fault}")
            elif fault and not is_cloud_stopped:
                warnings.append(f"camera {name}: {fault}; the guard keeps the robot off its floor")
            warnings += [_named(name, warning) for warning in camera.warnings()]
        return warnings


def _named(camera: str, problem: str) -> str:
    return f"camera {camera}: {problem}" if camera else problem
