"""Lost H.264 packets, by the frame numbers in the slices' headers. FFmpeg conceals them unsaid."""

import re

NAL_UNIT = re.compile(rb"\0\0\x01(?=(.)(.{1,16}))", re.DOTALL)
SLICE = 1
KEY_SLICE = 5
SEQUENCE_PARAMETERS = 7
FIRST_HIGH_PROFILE = 100
CHROMA_444 = 3


class H264Loss:
    def __init__(self) -> None:
        self._width = 0  # of a frame number, in bits; 0 while that is unknown
        self._last = 0  # the number of the last frame that others refer to

    def precedes(self, packet: bytes) -> bool:
        """Returns whether a frame that this packet needs has not come."""
        for unit in NAL_UNIT.finditer(packet):
            is_reference, kind = divmod(unit[1][0], 32)  # the header's top 3 bits, and its low 5
            bits = _Bits(unit[2])
            if kind == SEQUENCE_PARAMETERS:
                self._width = _frame_number_width(bits)
            elif kind in (SLICE, KEY_SLICE) and self._width:
                bits.skip_numbers(3)  # the first macroblock, the type and the picture's parameters
                number = bits.take(self._width)
                step = (number - self._last) % 2**self._width
                if is_reference:
                    self._last = number
                return kind == SLICE and step > 1
        return False


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._text = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def take(self, count: int) -> int:
        taken = self._text[:count]
        self._text = self._text[count:]
        return int(taken or "0", 2)

    def number(self) -> int:
        """Returns the next number in exponential Golomb code."""
        return self.take(2 * self._text.find("1") + 1) - 1

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()


def _frame_number_width(bits: _Bits) -> int:
    """Returns it from a sequence parameter set, or 0 for the kinds that cameras do not use."""
    profile = bits.take(8)
    bits.take(16)  # the constraints and the level
    bits.skip_numbers(1)  # the set's id
    if profile >= FIRST_HIGH_PROFILE:
        chroma = bits.number()
        bits.skip_numbers(2)  # bit depths
        bits.take(1)  # whether it is lossless
        has_scaling_lists = bits.take(1)
        if chroma == CHROMA_444 or has_scaling_lists:
            return 0
    width = bits.number() + 4
    return width if width <= 16 else 0
