"""Camera stamp to costmap, through the real nodes."""

import time
from statistics import median
from typing import Any

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim.drive import Drive
from lqdm_core.tools.benchmark.timings import memory_mb, percentiles
from lqdm_ros.demo.processes import isolate
from lqdm_ros.demo.robot import Robot

RATE_HZ = 30
WORK = {
    "inference_ms": ("segmentation_node", "inference_ms"),
    "segmentation_other_ms": ("segmentation_node", "other_work_ms"),
    "hazard_ms": ("hazard_node", "update_ms"),
    "input_hz": ("segmentation_node", "input_rate_hz"),
}


def time_nodes(model: str, device: str, size: tuple[int, int], seconds: float) -> dict[str, Any]:
    """Returns the nodes' timings. The camera runs on this machine too, and shares its cores."""
    isolate()
    drive = Drive(camera=Camera.from_field_of_view(*size, 70))
    frame = drive.photo(0.5), drive.camera, drive.pose(0.5)
    sent: set[int] = set()
    lags: list[float] = []

    def on_costmap(message: Any) -> None:
        if (stamp := nanoseconds(message.header.stamp)) in sent:
            lags.append((time.time_ns() - stamp) / SECOND)

    def play(duration: float) -> dict[str, Any]:
        lags.clear()
        start = time.monotonic()
        readings = []
        for tick in range(1, round(duration * RATE_HZ) + 1):
            sent.add(robot.show(*frame))
            robot.spin(max(start + tick / RATE_HZ - time.monotonic(), 1e-3))
            if tick % (RATE_HZ // 2) == 0:
                readings.append([float(robot.value(*source) or 0) for source in WORK.values()])
        robot.until(lambda: lags, "a costmap", 120, lambda: sent.add(robot.show(*frame)), 1)
        return {
            "latency": percentiles(lags),
            "costmaps_hz": round(len(lags) / (time.monotonic() - start), 1),
            **{
                name: round(median(column), 1)
                for name, column in zip(WORK, zip(*readings, strict=True), strict=True)
            },
            **{f"{name}_mb": round(memory_mb(p.popen.pid)) for name, p in robot.processes.items()},
        }

    with Robot() as robot:
        robot.listen_to_costmap(on_costmap)
        robot.mount(drive.floor_from_camera)
        robot.start_perception(liquid_model=model, device=device)
        robot.show_until_mapped(*frame, timeout=600)
        play(3)
        return {f"{name} third": play(seconds / 3) for name in ("first", "middle", "last")}
