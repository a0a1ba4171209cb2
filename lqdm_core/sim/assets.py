"""The real pictures that random scenes are made from. What is missing is made up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.media.photos import PHOTO_SUFFIXES, find_files
from lqdm_core.sim.materials import Panorama, made_up_panorama, read_linear


@dataclass
class Assets:
    """Only the panoramas are kept in memory: the rest may be thousands of files."""

    panoramas: list[Panorama] = field(default_factory=list)
    textures: list[list[Path]] = field(default_factory=list)  # by folder
    rugs: list[Path] = field(default_factory=list)
    photos: list[Path] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        panoramas: Path | None = None,
        textures: Sequence[Path] = (),
        rugs: Path | None = None,
        photos: Path | None = None,
    ) -> "Assets":
        """Every file is opened here, so that a bad one stops a long job before it starts."""
        rooms = [Panorama(read_linear(path), unlabelled=True) for path in _files(panoramas)]
        assets = cls(rooms, [*map(_files, textures)], _files(rugs), _files(photos))
        for paths in (*assets.textures, assets.rugs, assets.photos):
            for path in paths:
                read_linear(path)
        return assets

    def panorama(self, rng: Generator) -> Panorama:
        if self.panoramas:
            return self.panoramas[rng.integers(len(self.panoramas))]
        return made_up_panorama(rng)

    def texture(self, rng: Generator) -> Array | None:
        """Each folder is drawn from equally often."""
        return _one(rng, self.textures[rng.integers(len(self.textures))] if self.textures else [])

    def rug(self, rng: Generator) -> Array | None:
        return _one(rng, self.rugs)

    def photo(self, rng: Generator) -> Array | None:
        return _one(rng, self.photos)


def _one(rng: Generator, paths: list[Path]) -> Array | None:
    return read_linear(paths[rng.integers(len(paths))]) if paths else None


def _files(folder: Path | None) -> list[Path]:
    files = find_files(folder, PHOTO_SUFFIXES | {".hdr"}) if folder else []
    if folder and not files:
        raise LqdmError(f"no pictures in {folder}")
    return files
