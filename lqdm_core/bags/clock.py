"""A replay's clock: the stamps of the bag's images, less any stray one."""

from lqdm_core.pipeline import CLOCK_JUMP

MAX_CLOCK_RATE = 10  # a simulation may run this many times as fast as the recorder's clock


class BagClock:
    def __init__(self) -> None:
        self.now = 0
        self._recorded: int | None = None
        self._stray: int | None = None  # the last image's stamp, if it was not believed

    def accepts(self, stamp: int, recorded: int) -> bool:
        """Returns whether the stamp is believed, and if so takes it as the time.

        One image out of order is a late message. Two in a row are a clock that was set.
        """
        gap = stamp - self.now
        follows_stray = self._stray is not None and stamp > self._stray
        was_clock_set = follows_stray and abs(gap) > CLOCK_JUMP
        if not (was_clock_set or self._is_in_order(gap, recorded)):
            self._stray = stamp
            return False
        self.now = stamp
        self._recorded = recorded
        self._stray = None
        return True

    def _is_in_order(self, gap: int, recorded: int) -> bool:
        if self._recorded is None:
            return True
        return 0 <= gap <= CLOCK_JUMP + MAX_CLOCK_RATE * (recorded - self._recorded)
