"""Rendered bags, altered as real recordings differ from them."""

import json
from fractions import Fraction

import av
from rosbags.rosbag2 import Reader, Writer
from rosbags.typesys import get_types_from_msg

from lqdm_core.common.media.frames import VIDEO_TYPES
from lqdm_core.sim import drive as writer

for name, definition in VIDEO_TYPES.items():
    writer.STORE.register(get_types_from_msg(definition, name))


def only(model):
    return "--model", model, "--glass-model", "none", "--floor-model", "none"


def spills(folder):
    hazards = json.loads((folder / "hazards.json").read_text())["hazards"]
    return [hazard for hazard in hazards if hazard["layer"] == "liquid"]


def copy_bag(source, target, change):
    """`change` takes a topic, a time and a message, and gives a list of such."""
    with Reader(source) as reader, Writer(target, version=8) as copy:
        connections = {}
        for old, recorded, raw in reader.messages():
            for topic, time, message in change(
                old.topic, recorded, writer.STORE.deserialize_cdr(raw, old.msgtype)
            ):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = copy.add_connection(topic, kind, typestore=writer.STORE)
                copy.write(connections[topic], time, writer.STORE.serialize_cdr(message, kind))


def without(*topics):
    return lambda topic, *rest: [] if topic in topics else [(topic, *rest)]


def encoded(images, codec="libx264", key_every=4, b_frames=0):
    """Each packet, in the order of sending, with the index of its image."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
    settings = f"keyint={key_every}:bframes={b_frames}:b-adapt=0:scenecut=0:repeat-headers=1"
    quiet = ":log-level=none:open-gop=0" * (codec == "libx265")
    encoder.options = {"crf": "16", "preset": "veryfast", f"{codec[3:]}-params": settings + quiet}
    packets = []
    for index, rgb in enumerate(images):
        frame = av.VideoFrame.from_ndarray(rgb).reformat(format="yuv420p")
        frame.pts = index
        packets += encoder.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + encoder.encode(None)]
