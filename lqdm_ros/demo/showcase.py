"""The demo's drive: the real nodes steer a simulated robot round a spill and glass."""

import json
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Point32, Polygon, PolygonStamped, TwistStamped
from scipy.spatial import KDTree
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import String
from tqdm import tqdm
from vision_msgs.msg import LabelInfo

from lqdm_core.common.arrays import Array
from lqdm_core.common.media.frames import decode_mask
from lqdm_core.common.stamps import nanoseconds
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.settings import LAYERS
from lqdm_core.sim.closed_loop.perception import Perception
from lqdm_core.sim.closed_loop.planner import Planner
from lqdm_core.sim.closed_loop.scenarios import showcase
from lqdm_core.sim.closed_loop.simulation import FLOOR_FRAME, Simulation
from lqdm_core.sim.drive import true_outline
from lqdm_core.tools.cli.report import write_report
from lqdm_core.tools.map_drawing import draw_map, triptych
from lqdm_ros.demo.closed_loop import ClosedLoop
from lqdm_ros.support import messages
from lqdm_ros.support.messages import FOOTPRINT_TOPIC
from lqdm_ros.support.subscriptions import LATCHED

START_TIMEOUT_S = 600  # the first start downloads the backbone
PLANNED = "/cmd_vel_unguarded"


class Driver:
    """The simple planner in Nav2's place: it takes the cloud, and publishes the footprint."""

    def __init__(self, loop: ClosedLoop) -> None:
        self._loop = loop
        self._planner = Planner(loop.simulation)
        loop.listen("hazard_cloud", PointCloud2, 1, self._on_cloud)

    def step(self) -> bool:
        """Sends one command through the guard node, and returns whether an image went out."""
        loop = self._loop
        head = messages.header(self._loop.now(), FLOOR_FRAME)
        outline = loop.simulation.scenario.robot.footprint.outline[0].tolist()
        corners = Polygon(points=[Point32(x=x, y=y) for x, y in outline])
        loop.publish(FOOTPRINT_TOPIC, PolygonStamped(header=head, polygon=corners))
        for layer, grid in loop.grids.items():
            self._planner.set_grid(layer, grid)
        command = TwistStamped(header=head)
        command.twist.linear.x, _, command.twist.angular.z = map(float, self._planner.command())

        def answered() -> bool:
            answer = loop.last.get("/cmd_vel")
            return answer is not None and nanoseconds(answer.header.stamp) == loop.now()

        loop.until(answered, "the guard", 60, lambda: loop.publish(PLANNED, command), 0.5)
        return loop.tick()

    def _on_cloud(self, message: PointCloud2) -> None:
        self._planner.set_cloud(np.frombuffer(message.data, "<f4").reshape(-1, 3))


class Showcase:
    def __init__(self, model: str, device: str, page: Path) -> None:
        self.simulation = Simulation(showcase(), Perception(), (320, 240))
        self.frames: list[Array] = []
        self.seconds: list[float] = []  # from each image to its costmap
        self._kinds: dict[int, str] = {}  # of each reported spill
        with ClosedLoop(self.simulation, photos=True, command_kind=TwistStamped) as loop:
            loop.listen("liquid/label_info", LabelInfo, LATCHED)
            loop.listen("hazard_changes", String, messages.LATCHED_LOG, self._on_changes)
            for layer in LAYERS:
                loop.listen(f"{layer}/mask", Image)
            loop.start("segmentation_node", liquid_model=model, device=device, use_sim_time=True)
            loop.start("report_node", robot="demo", use_sim_time=True)
            loop.until(lambda: loop.counts["liquid/label_info"], "the model", START_TIMEOUT_S)
            driver = Driver(loop)
            loop.start_nodes(PLANNED, site="Demo hall")
            self.simulation.begin()
            with tqdm(desc="driving", unit=" images", leave=False, disable=None) as progress:
                while not self.simulation.is_over:
                    if driver.step():
                        self.seconds.append(loop.mapping_seconds)
                        self.frames.append(self._image(loop))
                        progress.update()
            self.wrote_page = write_report(Path(loop.ros_home, "lqdm_ros", "lqdm"), page)
            # By where they lie from the robot, since its odometry has drifted.
            base = self.simulation.base
            world_from_odom = base.pose @ invert(base.odom_from_floor)
            self._marks = {k: move_xy(world_from_odom, v.marked()) for k, v in loop.grids.items()}

    def report(self) -> list[str]:
        outcome = self.simulation.outcome
        world = self.simulation.scenario.world
        lines = [f"kind of spill {number}: {kind}" for number, kind in self._kinds.items()]
        if len(marked := self._marks["liquid"]):
            centre = true_outline(world.spills[0])[0]
            if len(marked := marked[np.hypot(*(marked - centre).T) < 1]):
                error = np.hypot(*(marked.mean(axis=0) - centre))
                lines.append(f"placing error: {100 * error:.1f} cm from the spill's true centre")
        if len(marked := self._marks["glass"]):
            wall = np.linspace(*world.glass[0], 200)
            lines.append(
                f"glass error: every mark is within {100 * KDTree(wall).query(marked)[0].max():.0f}"
                f" cm of the wall, and all of the wall within "
                f"{100 * KDTree(marked).query(wall)[0].max():.0f} cm of a mark"
            )
        if outcome.arrived and not outcome.contacts:
            lines.append(
                f"arrived after {outcome.seconds:.0f} s of simulated time, never nearer than "
                f"{outcome.clearance:.2f} m to the spill or the glass (no Nav2 ran)"
            )
        return lines

    def _on_changes(self, message: String) -> None:
        for change in json.loads(message.data):
            if change.get("layer") == "liquid":
                self._kinds[change["id"]] = change["class_name"]

    def _image(self, loop: ClosedLoop) -> Array:
        simulation = self.simulation
        scenario = self.simulation.scenario
        x0, y0, x1, y1 = scenario.world.room
        angles = np.linspace(0, 2 * np.pi, 20)
        lines = [
            np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]),
            true_outline(scenario.world.spills[0])[1],
            np.array(scenario.world.glass[0]),
            np.array(simulation.trail),
            scenario.goal + 0.1 * np.column_stack((np.cos(angles), np.sin(angles))),
        ]
        grids = {"floor": messages.read_grid(loop.last["clean_floor"])} | loop.grids
        robot = simulation.base.odom_from_floor
        lines = [move_xy(robot @ invert(simulation.base.pose), line) for line in lines]
        picture = draw_map(grids, (3.4, 0), 8.4, robot=robot, lines=lines)
        masks = {
            layer: decode_mask(loop.last[f"{layer}/mask"])
            for layer in LAYERS
            if f"{layer}/mask" in loop.last
        }
        return triptych(
            loop.photo, masks, picture, "a simple planner, not Nav2", loop.kinds(masks["liquid"])
        )
