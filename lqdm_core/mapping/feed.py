"""What has arrived from one camera, and whether it is enough to trust. Times are nanoseconds."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.mapping.parallax import ParallaxFilter
from lqdm_core.mapping.settings import CameraSettings

LAYERS = ("liquid", "glass")
SAME_MOMENT = SECOND // 10
COMPANION_WAIT = SECOND // 4
DEPTH_WIDTH = 320


class Frame(NamedTuple):
    stamp: int
    frame_id: str
    image: Array
    arrived: int


class Companion:
    """Recent pictures that go with a mask: depth, or the glass mask of the same image."""

    def __init__(self, length: int) -> None:
        self.frames: deque[Frame] = deque(maxlen=length)

    def is_alive(self, now: int, patience: int) -> bool:
        return bool(self.frames) and now - self.frames[-1].arrived <= patience

    def is_awaited(self, mask: Frame, now: int, patience: int) -> bool:
        behind = self.is_alive(now, patience) and self.frames[-1].stamp < mask.stamp - SECOND // 50
        return behind and now - mask.arrived < COMPANION_WAIT

    def at(self, stamp: int) -> Frame | None:
        best = min(self.frames, key=lambda frame: abs(frame.stamp - stamp), default=None)
        return best if best and abs(best.stamp - stamp) <= SAME_MOMENT else None


@dataclass
class Stream:
    """One layer's masks."""

    class_names: dict[int, str] = field(default_factory=dict)
    waiting: deque[Frame] = field(default_factory=lambda: deque(maxlen=64))
    newest: int | None = None  # the stamp last accepted
    mapped: int | None = None  # the stamp last put on the map
    arrived: int | None = None
    problem: str | None = None  # why the last mask was not used
    dropped: int = 0

    def drop(self, problem: str) -> None:
        self.problem = problem
        self.dropped += 1

    def accept(self, frame: Frame, patience: int) -> bool:
        self.arrived = frame.arrived
        if frame.stamp > frame.arrived + patience:
            self.drop(clock_mismatch(frame.stamp, frame.arrived))
        # A stamp far behind the last is a clock that was set back, not a frozen camera.
        elif self.newest is not None and self.newest - SECOND < frame.stamp <= self.newest:
            self.drop("the camera's stamps have stopped advancing")
        else:
            self.newest = frame.stamp
            self.waiting.append(frame)
            return True
        return False

    def fault(self, now: int, patience: int) -> str | None:
        if self.mapped is not None and abs(now - self.mapped) <= patience:
            return None
        if self.arrived is None:
            return "no mask has arrived yet"
        if now - self.arrived > patience or not (self.problem or self.mapped is not None):
            silence = (now - self.arrived) / SECOND
            return f"no fresh mask for {silence:.0f} s: see the camera and the segmentation node"
        if self.problem or self.mapped is None:
            return self.problem
        if self.arrived - self.mapped <= patience:
            return f"no fresh mask: the last is {(now - self.mapped) / SECOND:.0f} s old"
        return clock_mismatch(self.mapped, self.arrived)


def clock_mismatch(stamp: int, now: int) -> str:
    gap = (now - stamp) / SECOND
    text = (
        f"masks are stamped {abs(gap):.1f} s {'before' if gap > 0 else 'after'} this node's clock"
    )
    if abs(gap) > 3600:
        return f"{text}: simulated time against wall time? Set use_sim_time alike everywhere"
    return f"{text}: {'inference is too slow, or ' if gap > 0 else ''}the clocks differ"


class Feed:
    def __init__(self, settings: CameraSettings) -> None:
        self.settings = settings
        self.streams: dict[str, Stream] = {}  # each is expected from its first message on
        self.depth, self.glass = Companion(100), Companion(8)
        self.depth_problem: str | None = None
        self.parallax = ParallaxFilter()
        self._camera: Camera | None = None
        self._camera_problem = "no calibration: nothing has arrived on camera_info"
        self._info_arrivals: list[int] = []  # the first and the last

    def stream(self, layer: str) -> Stream:
        return self.streams.setdefault(layer, Stream())

    def set_camera_info(self, info: Any, now: int) -> None:
        try:
            self.set_camera(Camera.from_camera_info(info, self.settings.rectified), now)
        except LqdmError as error:
            self._camera, self._camera_problem = None, str(error)

    def set_camera(self, camera: Camera, now: int) -> None:
        self._info_arrivals = [*(self._info_arrivals[:1] or [now]), now]
        if camera != self._camera:  # otherwise keep the one whose tables are built
            self._camera = camera

    def camera(self, now: int, patience: int) -> Camera:
        if self._camera is None:
            raise LqdmError(self._camera_problem)
        # A calibration that was sent once holds for good. One that was streaming must go on.
        first, last = self._info_arrivals or (now, now)
        if last - first > SECOND and now - last > patience:
            raise LqdmError(
                f"no fresh calibration: camera_info stopped {(now - last) / SECOND:.0f} s ago"
            )
        return self._camera

    def add_depth(self, frame: Frame) -> None:
        step = max(frame.image.shape[1] // DEPTH_WIDTH, 1)
        small = frame.image[step // 2 :: step, step // 2 :: step]
        self.depth.frames.append(frame._replace(image=small.copy() if small.size else frame.image))

    def depth_for(self, mask: Frame) -> Array | None:
        depth = self.depth.at(mask.stamp)
        self.depth_problem = None
        if depth and depth.frame_id.lstrip("/") != mask.frame_id.lstrip("/"):
            self.depth_problem = (
                f"depth is in '{depth.frame_id}' and masks are in '{mask.frame_id}', so depth is "
                "not used: give depth that is aligned to the colour camera"
            )
            return None
        return depth.image if depth else None

    def depth_was_lost(self, mask: Frame) -> bool:
        """Depth has been coming, and there is none for this mask."""
        recent = bool(self.depth.frames) and abs(self.depth.frames[-1].stamp - mask.stamp) < SECOND
        return recent and not self.depth.at(mask.stamp)

    def restart(self) -> None:
        """The clock has jumped back. Calibration and class names are latched, and stay."""
        self.streams = {name: Stream(old.class_names) for name, old in self.streams.items()}
        self.depth.frames.clear()
        self.glass.frames.clear()
        self.parallax, self._info_arrivals = ParallaxFilter(), []
