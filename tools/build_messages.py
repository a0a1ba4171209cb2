"""Generates tf2_msgs and vision_msgs into a venv of ROS wheels, which lack them.

Only the messages that lqdm_ros uses are built. They match the real ones on the wire.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

PREFIX = Path(sys.prefix)
PACKAGES = {
    "foxglove_msgs": (
        "builtin_interfaces",
        {
            "CompressedVideo": [
                "builtin_interfaces/Time timestamp",
                "string frame_id",
                "uint8[] data",
                "string format",
            ]
        },
    ),
    "ffmpeg_image_transport_msgs": (
        "std_msgs",
        {
            "FFMPEGPacket": [
                "std_msgs/Header header",
                "int32 width",
                "int32 height",
                "string encoding",
                "uint64 pts",
                "uint8 flags",
                "bool is_bigendian",
                "uint8[] data",
            ]
        },
    ),
    "tf2_msgs": ("geometry_msgs", {"TFMessage": ["geometry_msgs/TransformStamped[] transforms"]}),
    "vision_msgs": (
        "geometry_msgs",
        {
            "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
            "ObjectHypothesis": ["string class_id", "float64 score"],
            "ObjectHypothesisWithPose": [
                "vision_msgs/ObjectHypothesis hypothesis",
                "geometry_msgs/PoseWithCovariance pose",
            ],
            "Detection3D": [
                "std_msgs/Header header",
                "vision_msgs/ObjectHypothesisWithPose[] results",
                "vision_msgs/BoundingBox3D bbox",
                "string id",
            ],
            "Detection3DArray": ["std_msgs/Header header", "vision_msgs/Detection3D[] detections"],
            "VisionClass": ["uint16 class_id", "string class_name"],
            "LabelInfo": [
                "std_msgs/Header header",
                "vision_msgs/VisionClass[] class_map",
                "float32 threshold",
            ],
        },
    ),
}
MANIFEST = """<package format="3">
  <name>{name}</name><version>0.0.0</version><description>Generated messages</description>
  <maintainer email="maintainers@lqdm-ros.example">lqdm_ros</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
"""
CMAKE = """cmake_minimum_required(VERSION 3.12)
project({name})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package({dependency} REQUIRED)
rosidl_generate_interfaces({name} {files} DEPENDENCIES {dependency})
ament_package()
"""


def mend_include_paths() -> None:
    """The wheels' CMake files name the Python and NumPy headers of the machine that built them."""
    for path in PREFIX.glob("share/*/cmake/*.cmake"):
        text = path.read_text()
        if "/opt/python/" in text:
            text = re.sub(r'/opt/python/[^;"]*/numpy/[^;"]*', np.get_include(), text)
            path.write_text(re.sub(r'/opt/python/cp[^;"]*', sysconfig.get_path("include"), text))


def build(name: str) -> None:
    dependency, messages = PACKAGES[name]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        (source / "msg").mkdir()
        for message, fields in messages.items():
            (source / "msg" / f"{message}.msg").write_text("\n".join(fields) + "\n")
        files = " ".join(f"msg/{message}.msg" for message in messages)
        (source / "package.xml").write_text(MANIFEST.format(name=name))
        (source / "CMakeLists.txt").write_text(
            CMAKE.format(name=name, dependency=dependency, files=files)
        )
        cmake = PREFIX / "bin" / "cmake"
        options = {
            "CMAKE_INSTALL_PREFIX": PREFIX,
            "CMAKE_PREFIX_PATH": PREFIX,
            "Python3_EXECUTABLE": sys.executable,
            "BUILD_TESTING": "OFF",
        }
        run(
            [
                cmake,
                "-S",
                source,
                "-B",
                source / "build",
                *(f"-D{k}={v}" for k, v in options.items()),
            ]
        )
        run([cmake, "--build", source / "build", "--target", "install"])


def run(command: list[str | Path]) -> None:
    environment = {**os.environ, "AMENT_PREFIX_PATH": str(PREFIX)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(
            f"{done.stdout[-2000:]}{done.stderr[-4000:]}\nCould not build the ROS messages. "
            "This needs make, a C++ compiler and Python's headers (build-essential, python3-dev)."
        )


if __name__ == "__main__":
    mend_include_paths()
    with ThreadPoolExecutor() as pool:
        list(pool.map(build, PACKAGES))
