"""Rendered scenes with exact masks, depth and poses, or a rendered drive as a bag."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.common.errors import LqdmError
from lqdm_core.tools.cli import options

MAX_PIXELS = 3840 * 2160


def add_arguments(parser: ArgumentParser) -> None:
    share = options.ranged(float, 0, 1)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--count", type=options.ranged(int, 1), default=20, help="scenes or frames")
    parser.add_argument("--size", type=options.size, help="448x336, or 640x480 for a bag")
    parser.add_argument("--seed", type=options.ranged(int, 0), default=0)
    parser.add_argument("--panoramas", type=Path, help="a folder of equirectangular .hdr or photos")
    parser.add_argument(
        "--textures", type=Path, nargs="+", default=[], help="folders of floor textures"
    )
    parser.add_argument("--rugs", type=Path, help="a folder of rugs and mats, seen from above")
    parser.add_argument("--photos", type=Path, help="a folder of rooms to show behind and in glass")
    parser.add_argument("--wet", type=share, default=0.55, help="share of scenes with spills")
    parser.add_argument("--glass", type=share, default=0.1, help="share of scenes with glazing")
    parser.add_argument("--blind", type=share, default=0.04, help="share of useless images")
    parser.add_argument(
        "--bag", nargs="?", const="mcap", choices=("mcap", "sqlite"), help="a drive toward a spill"
    )


def run(arguments: Namespace) -> None:
    import numpy as np

    from lqdm_core.sim.materials import Assets, Texture

    size = arguments.size or ((640, 480) if arguments.bag else (448, 336))
    if size[0] * size[1] > MAX_PIXELS:
        raise LqdmError("the renderer's limit is 3840 x 2160 pixels")
    assets = Assets.read(arguments.panoramas, arguments.textures, arguments.rugs, arguments.photos)
    if arguments.bag:
        from lqdm_core.geometry.camera import Camera
        from lqdm_core.sim.drive import Drive, aisle, write_bag

        scene = aisle(arguments.seed)
        rng = np.random.default_rng(arguments.seed)
        if assets.panoramas:
            scene.panorama = assets.panorama(rng)
        texture = assets.texture(rng)
        if texture is not None:
            scene.floor = Texture(texture)
        drive = Drive(scene, Camera.from_field_of_view(size[0], size[1], 70))
        write_bag(arguments.out, drive, arguments.count, storage=arguments.bag)
    else:
        from lqdm_core.sim.synth import write_scenes

        write_scenes(
            arguments.out,
            arguments.count,
            assets,
            size,
            arguments.seed,
            arguments.wet,
            arguments.glass,
            arguments.blind,
        )
    print(f"wrote {arguments.count} {'frames' if arguments.bag else 'scenes'} to {arguments.out}")
