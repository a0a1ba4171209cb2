"""What all rooms agree on: the sizes past which input is refused, and what labels mean."""

from lqdm_core.common.errors import LqdmError

UNLABELLED = 255
MAX_CLASSES = 255
MAX_PIXELS = 80_000_000
MAX_ASPECT = 32
MAX_ARCHIVE_MEMBER_BYTES = 2 << 30
MAX_ARCHIVE_EXPANSION = 200
MAX_GRID_SIDE = 2000
MAX_MAP_CELLS = 100_000_000
LAYER_FOLDERS = {"liquid": "masks", "glass": "glass_masks", "floor": "floor_masks"}  # of a dataset
HIT_SHARE = 0.15  # of a spill: with this much marked, it is found
FALSE_ALARM_SHARE = 0.002  # of a dry frame: with more marked, it is an alarm


def check_image_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise LqdmError(f"the image is empty ({width} x {height})")
    if width * height > MAX_PIXELS:
        raise LqdmError(
            f"{width} x {height} is over the limit of {MAX_PIXELS // 10**6} megapixels per image"
        )
