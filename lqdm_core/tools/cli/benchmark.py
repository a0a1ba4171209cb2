"""Times inference beside its peers, the map, the guard and the nodes, or scores drives."""

import importlib.metadata
import os
import platform
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lqdm_core.common.terminal import table
from lqdm_core.tools.cli import options

PARTS = ("inference", "map", "guard", "nodes")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--only", choices=(*PARTS, "glass", "layouts"), nargs="+", default=PARTS)
    parser.add_argument(
        "--size", type=options.size, default=(640, 480), help="of a frame (640x480)"
    )
    parser.add_argument("--frames", type=options.ranged(int, 1), default=30, help="per contender")
    parser.add_argument(
        "--peer",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.onnx",
        help="a network to time beside ours, in OpenVINO",
    )
    parser.add_argument("--km", type=options.ranged(float, 0, 1000), default=0.2, help="of driving")
    parser.add_argument(
        "--seconds", type=options.ranged(float, 2, 1e5), default=20, help="of the nodes"
    )
    parser.add_argument(
        "--drives", type=options.ranged(int, 1), default=10, help="of each kind, for --only glass"
    )
    parser.add_argument(
        "--layouts", type=options.ranged(int, 1), default=50, help="for --only layouts"
    )
    parser.add_argument("--exact-masks", action="store_true", help="in both, in place of a model")
    parser.add_argument("--spoilt-masks", action="store_true", help="exact ones, with flaws added")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(
    arguments: Namespace, time_nodes: Callable[[Namespace], dict[str, Any]] | None = None
) -> None:
    """Runs the parts that were asked for. `time_nodes` comes from lqdm_ros, if there is a ROS."""
    from lqdm_core.common.files import refuse_overwrite, write_json
    from lqdm_core.segmentation.models.spec import model_path

    path = model_path(arguments.model)
    if arguments.json:
        refuse_overwrite(arguments.json, [path, *arguments.peer])
    results: dict[str, Any] = {"machine": _machine()}
    print(", ".join(f"{key}: {value}" for key, value in results["machine"].items()), flush=True)
    if "inference" in arguments.only:
        results["inference"] = _inference(arguments)
    if "map" in arguments.only:
        from lqdm_core.tools.benchmark.timings import time_mapping

        results["map"] = time_mapping(arguments.km)
        _print("A 640 x 480 mask to its grid, and the cloud", results["map"])
    if "guard" in arguments.only:
        from lqdm_core.tools.benchmark.timings import time_checks

        results["guard"] = time_checks()
        _print("The guard's check of one command", results["guard"])
    if "glass" in arguments.only:
        results["glass"] = _glass(arguments)
    if "layouts" in arguments.only:
        results["layouts"] = _layouts(arguments)
    if "nodes" in arguments.only and time_nodes:
        results["nodes"] = time_nodes(arguments)
        _print("Camera stamp to costmap, through both nodes, from a 30 Hz camera", results["nodes"])
    elif "nodes" in arguments.only:
        print("\nThe nodes were not timed: ROS 2 is not available here.")
    if arguments.json:
        write_json(arguments.json, results)


def _inference(arguments: Namespace) -> dict[str, Any]:
    from lqdm_core.tools.benchmark.inference import time_inference

    rows = time_inference(
        arguments.model, arguments.device, arguments.peer, arguments.size, arguments.frames
    )
    _print("A {} x {} frame to labels".format(*arguments.size), rows)
    return rows


def _glass(arguments: Namespace) -> dict[str, Any]:
    from lqdm_core.tools.benchmark.drives import score_drives

    rows = score_drives(_perception(arguments), arguments.drives, arguments.size)
    for name, row in rows.items():
        print(f"{name}: {row['right']}; wrong in the drives {row['wrong drives']}")
    return rows


def _layouts(arguments: Namespace) -> dict[str, Any]:
    from lqdm_core.tools.benchmark.drives import score_layouts

    score = score_layouts(_perception(arguments), arguments.layouts, arguments.size)
    for title, row in (("With", score), ("Without", score["without this package"])):
        print(f"\n{title} this package, behind a simple planner")
        print(f"goals reached: {row['share of goals reached']:.0%} of {row['layouts']}")
        print(f"median seconds to the goal: {row['median seconds to the goal']}")
        for name, seeds in row["faults"].items():
            where = f", in the layouts {seeds}" if seeds else ""
            print(f"{name}: {len(seeds)}{where}")
    return score


def _perception(arguments: Namespace) -> Any:
    from lqdm_core.sim.closed_loop.perception import ModelPerception, Perception, SpoiltPerception

    if arguments.spoilt_masks:
        return SpoiltPerception()
    if arguments.exact_masks:
        return Perception()
    return ModelPerception(arguments.model, arguments.device)


def _print(title: str, rows: dict[str, Any]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, dict):
            return f"{value['p50_ms']:.1f} / {value['p99_ms']:.1f}"
        return str(value)

    print(f"\n{title} (times are p50 / p99 in ms)")
    tabled = {name: row for name, row in rows.items() if isinstance(row, dict)}
    columns = list(dict.fromkeys(key for row in tabled.values() for key in row))
    lines = [["", *columns]]
    for name, row in tabled.items():
        lines.append([name, *(cell(row.get(key) or "-") for key in columns)])
    print(table(lines))
    for name in rows.keys() - tabled.keys():
        print(f"{name}: {rows[name]}", flush=True)


def _machine() -> dict[str, Any]:
    import torch

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = models[0] if models else platform.machine()
    return {
        "cpu": f"{cpu} ({torch.backends.cpu.get_cpu_capability()})",
        "cores": len(os.sched_getaffinity(0)),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": str(torch.__version__),
        "openvino": importlib.metadata.version("openvino"),
    }
