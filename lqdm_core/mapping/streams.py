"""Messages of one kind from one camera, and whether they are fresh. Times are nanoseconds."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lqdm_core.geometry.frame_tree import SECOND

SAME_MOMENT = SECOND // 10
COMPANION_WAIT = SECOND // 4
MASKS_TO_CONFIRM = 2


class Stamped(NamedTuple):
    stamp: int
    frame_id: str
    content: Any
    arrived: int


class Companion:
    """Recent messages that go with a mask: depth, or what else came of the same picture."""

    def __init__(self, length: int) -> None:
        self.recent: deque[Stamped] = deque(maxlen=length)
        self.is_expected = False  # once announced or heard from, its silence is a loss

    def add(self, item: Stamped) -> None:
        self.recent.append(item)
        self.is_expected = True

    def is_alive(self, now: int, patience: int) -> bool:
        return bool(self.recent) and now - self.recent[-1].arrived <= patience

    def is_awaited(self, mask: Stamped, now: int, patience: int) -> bool:
        if not self.recent:
            return self.is_expected and now - mask.arrived < COMPANION_WAIT
        behind = self.is_alive(now, patience) and self.recent[-1].stamp < mask.stamp - SECOND // 50
        return behind and now - mask.arrived < COMPANION_WAIT

    def at(self, stamp: int, within: int = SAME_MOMENT) -> Stamped | None:
        best = min(self.recent, key=lambda item: abs(item.stamp - stamp), default=None)
        return best if best and abs(best.stamp - stamp) <= within else None


@dataclass
class Stream:
    """One layer's masks."""

    class_names: dict[int, str] = field(default_factory=dict)
    waiting: deque[Stamped] = field(default_factory=lambda: deque(maxlen=64))
    newest: int | None = None  # the stamp last accepted
    mapped: int | None = None  # the stamp last put on the map
    arrived: int | None = None
    problem: str | None = None  # why the last mask was not used
    dropped: int = 0
    in_a_row: int = 0  # masks mapped, with no outage between

    def count_mapped(self, stamp: int, patience: int) -> None:
        follows = self.mapped is not None and stamp - self.mapped <= patience
        self.mapped, self.problem, self.in_a_row = stamp, None, self.in_a_row + 1 if follows else 1

    def drop(self, problem: str) -> None:
        self.problem = problem
        self.dropped += 1

    def accept(self, mask: Stamped, patience: int) -> bool:
        self.arrived = mask.arrived
        if mask.stamp > mask.arrived + patience:
            self.drop(clock_mismatch(mask.stamp, mask.arrived))
        elif self.newest is not None and mask.stamp <= self.newest:
            self.drop("the camera's stamps have stopped advancing")
        else:
            self.newest = mask.stamp
            self.waiting.append(mask)
            return True
        return False

    def fault(self, now: int, patience: int) -> str | None:
        if self.mapped is not None and abs(now - self.mapped) <= patience:
            if self.in_a_row < MASKS_TO_CONFIRM:
                return self.problem or "starting: one mask cannot confirm a hazard"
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
