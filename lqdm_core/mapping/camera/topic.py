"""Messages of one kind from one camera, and whether they are fresh. Times are nanoseconds."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.camera import clock_mismatch

MAX_STAMP_GAP = SECOND // 10  # between messages that count as of one image
SAME_STAMP = SECOND // 50  # once a message is this near a mask, no nearer one is waited for
SYNC_WAIT = SECOND // 4  # for the other messages of the same image
MASKS_TO_CONFIRM = 2
MAX_QUEUED = 64


class Stamped(NamedTuple):
    stamp: int
    frame_id: str
    content: Any
    arrived: int

    @classmethod
    def of(cls, message: Any, now: int) -> "Stamped":
        stamp = nanoseconds(message.header.stamp) or now  # some drivers stamp nothing
        return cls(stamp, message.header.frame_id, message, now)


@dataclass
class Topic:
    class_names: dict[int, str] = field(default_factory=dict)
    recent: deque[Stamped] = field(default_factory=lambda: deque(maxlen=MAX_QUEUED))
    # Hazard masks that have yet to be mapped.
    pending: deque[Stamped] = field(default_factory=lambda: deque(maxlen=MAX_QUEUED))
    arrived: int | None = None
    used: int | None = None  # the stamp of the last mask that was mapped from it, or with it
    problem: str | None = None  # why the last message was not used
    dropped: int = 0
    in_a_row: int = 0  # masks mapped, with no outage between

    def add(self, item: Stamped) -> None:
        self.recent.append(item)
        self.arrived = item.arrived

    def enqueue(self, mask: Stamped, timeout: int) -> None:
        """Queues a hazard mask for mapping, unless its stamp cannot be right."""
        self.arrived = mask.arrived
        if mask.stamp > mask.arrived + timeout:
            self.drop(clock_mismatch(mask.stamp, mask.arrived))
        elif self.recent and mask.stamp <= self.recent[-1].stamp:
            self.drop("the camera's stamps have stopped advancing")
        else:
            self.add(mask)
            self.pending.append(mask)

    def at(self, stamp: int, within: int = MAX_STAMP_GAP) -> Stamped | None:
        """Returns the recent message that is nearest to the stamp, if it is near enough."""
        best = min(self.recent, key=lambda item: abs(item.stamp - stamp), default=None)
        return best if best and abs(best.stamp - stamp) <= within else None

    def is_awaited(self, mask: Stamped, now: int, timeout: int) -> bool:
        """Returns whether its message for this mask's image may still come."""
        if now - mask.arrived >= SYNC_WAIT:
            return False
        if not self.recent:
            return True
        last = self.recent[-1]
        is_alive = now - last.arrived <= timeout
        is_behind = last.stamp < mask.stamp - SAME_STAMP
        return is_alive and is_behind

    def count_used(self, stamp: int, timeout: int) -> None:
        follows_on = self.used is not None and stamp - self.used <= timeout
        self.in_a_row = self.in_a_row + 1 if follows_on else 1
        self.used = stamp
        self.problem = None

    def drop(self, problem: str) -> None:
        self.problem = problem
        self.dropped += 1

    def fault(self, now: int, timeout: int) -> str | None:
        """Returns why this topic of hazard masks cannot be relied on, if it cannot."""
        is_fresh = self.used is not None and abs(now - self.used) <= timeout
        if is_fresh and self.in_a_row >= MASKS_TO_CONFIRM:
            return None
        if is_fresh:
            return self.problem or "starting: one mask cannot confirm a hazard"
        if self.arrived is None:
            return "no mask has arrived yet"
        is_arriving = now - self.arrived <= timeout
        if is_arriving and self.problem:
            return self.problem
        if not is_arriving or self.used is None:
            silence = (now - self.arrived) / SECOND
            return f"no fresh mask for {silence:.0f} s: see the camera and the segmentation node"
        if self.arrived - self.used <= timeout:
            return f"no fresh mask: the last is {(now - self.used) / SECOND:.0f} s old"
        return clock_mismatch(self.used, self.arrived)
