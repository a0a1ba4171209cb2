"""A replay's clock: the stamps of the bag's images, less any stray one."""

from lqdm_core.pipeline import CLOCK_JUMP

FASTEST_SIMULATION = 10  # times as fast as the recorder's clock


class BagClock:
    def __init__(self) -> None:
        self.now = 0
        self._recorded: int | None = None
        self._stray: int | None = None  # the last image's stamp, if it was not believed

    def accepts(self, stamp: int, recorded: int) -> bool:
        """One image out of order is a late message. Two in a row are a clock that was set."""
        gap, stray = stamp - self.now, self._stray
        in_order = self._recorded is None or (
            0 <= gap <= CLOCK_JUMP + FASTEST_SIMULATION * (recorded - self._recorded)
        )
        was_set = stray is not None and stamp > stray and abs(gap) > CLOCK_JUMP
        if in_order or was_set:
            self.now, self._recorded, self._stray = stamp, recorded, None
        else:
            self._stray = stamp
        return self._stray is None
