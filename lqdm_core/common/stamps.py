"""Stamps, which are nanoseconds, and whether odometry's come from another clock."""

from typing import Any

SECOND = 10**9
MAX_POSE_AGE_S = 1.0  # the guard's limit, and the `source_timeout` that `lqdm nav2` sets


def nanoseconds(stamp: Any) -> int:
    """Returns a `builtin_interfaces/Time` as one number."""
    return int(stamp.sec) * SECOND + int(stamp.nanosec)


class ClockOffset:
    """Tells odometry that has stopped from odometry that is stamped by another clock."""

    def __init__(self) -> None:
        self._stamp: int | None = None
        self._arrived = 0

    def add(self, stamp: int, now: int) -> None:
        """Takes the stamp of the newest pose, whether or not it is new."""
        if stamp != self._stamp:
            self._stamp = stamp
            self._arrived = now

    def problem(self, now: int) -> str | None:
        """Returns what is wrong, if poses keep coming and their stamps are far from `now`."""
        if self._stamp is None or abs(now - self._arrived) > MAX_POSE_AGE_S * SECOND:
            return None
        offset = (self._arrived - self._stamp) / SECOND
        if abs(offset) <= MAX_POSE_AGE_S:
            return None
        side = "behind" if offset > 0 else "ahead of"
        return (
            f"odometry keeps coming, stamped {abs(offset):.1f} s {side} this node's clock: "
            "synchronise the computers' clocks, and set use_sim_time alike everywhere"
        )
