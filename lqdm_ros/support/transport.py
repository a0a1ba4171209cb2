"""Fast DDS settings under which raw frames arrive from a driver that is left as it is.

Over shared memory the buffer is the sender's, and its default of 512 KB is under one VGA frame.
Over UDP the buffer is the receiver's. So a process that takes images asks for them over UDP.
Whom it discovers, and how it sends, stay as they were.
"""

import atexit
import os
from pathlib import Path
from tempfile import mkstemp

from rclpy.utilities import get_rmw_implementation_identifier

WANTED_BUFFER_BYTES = 64 << 20  # two raw 4K frames
USERS_SETTINGS = (
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "ROS_DISCOVERY_SERVER",
)
PREFIX = "lqdm_fastdds_"
PROFILE = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors><transport_descriptor>
    <transport_id>udp</transport_id><type>UDPv4</type>
    <receiveBufferSize>{buffer}</receiveBufferSize>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="lqdm_ros" is_default_profile="true"><rtps>
    <defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>
    <listenSocketBufferSize>{buffer}</listenSocketBufferSize>{transports}
  </rtps></participant>
</profiles>"""
# With discovery on localhost, ROS adds a UDP transport that ignores listenSocketBufferSize.
OWN_TRANSPORT = "<userTransports><transport_id>udp</transport_id></userTransports>"


def receive_large_frames() -> None:
    """Sets Fast DDS up, unless the user has. Call it before `rclpy.init`."""
    if any(map(os.environ.get, USERS_SETTINGS)) or any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
        return
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":  # its transport cannot be given a buffer
        return
    is_local = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    transports = OWN_TRANSPORT if is_local else ""
    handle, name = mkstemp(".xml", PREFIX)
    atexit.register(Path(name).unlink, missing_ok=True)
    with open(handle, "w") as file:
        file.write(PROFILE.format(buffer=_buffer_limit(), transports=transports))
    os.environ[_profile_variable()] = name


def lost_frames_remedy() -> str:
    uses_our_profile = PREFIX in os.environ.get(_profile_variable(), "")
    if uses_our_profile and _buffer_limit() < WANTED_BUFFER_BYTES:
        command = f"sudo sysctl -w net.core.rmem_max={WANTED_BUFFER_BYTES}"
        return f"run '{command}', and restart this node"
    if "fastrtps" in get_rmw_implementation_identifier():
        return (
            f"start the driver and this node after 'export {_profile_variable()}="
            "$(ros2 pkg prefix --share lqdm_ros)/config/fastdds_large_frames.xml'"
        )
    return "have the driver publish a compressed topic too, or smaller frames"


def _profile_variable() -> str:
    """Returns its name. Fast DDS 3 renamed it, and Kilted warns of the old one."""
    has_fast_dds_2 = os.environ.get("ROS_DISTRO", "jazzy") in ("humble", "jazzy")
    return "FASTRTPS_DEFAULT_PROFILES_FILE" if has_fast_dds_2 else "FASTDDS_DEFAULT_PROFILES_FILE"


def _buffer_limit() -> int:
    limit = Path("/proc/sys/net/core/rmem_max")  # some containers hide it
    if not limit.exists():
        return WANTED_BUFFER_BYTES
    return min(int(limit.read_text()), WANTED_BUFFER_BYTES)
