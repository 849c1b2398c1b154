"""Whole-slide images: their resolution, their tissue and its tiles."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor

from hypersurv.core.errors import InputError

SUFFIXES = (".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide")
_THUMBNAIL = 2048
_SATURATION = 20  # Of 255. Glass is grey, and stained tissue is not.
_DARKEST = 30  # Of 255. Below this lie ink and the slide's unscanned parts.
_TISSUE_SHARE = 0.25


class WholeSlide:
    """A slide cut into ``tile``-pixel squares at ``magnification``; 20x is 0.5 microns a pixel."""

    def __init__(self, path: Path, tile: int, magnification: float, mpp: float | None) -> None:
        try:
            import openslide
        except ImportError as error:
            raise InputError("Reading slides needs: pip install 'hypersurv[slides]'") from error
        self.errors = openslide.OpenSlideError
        try:
            self.image: Any = openslide.OpenSlide(path)
        except self.errors as error:
            raise InputError(f"{path} is not a slide that OpenSlide reads: {error}") from error
        self.path, self.tile = path, tile
        stated = float(self.image.properties.get("openslide.mpp-x") or 0)
        # Converters leave a screen's 72 or 96 dots an inch behind, which no scanner gives.
        self.mpp = stated if 0.05 < stated < 20 else mpp or 0.0
        if not self.mpp:
            raise InputError(
                f"{path} does not state its resolution. Give --mpp, in microns a pixel."
            )
        self.step = max(1, round(tile * 10 / magnification / self.mpp))

    def thumbnail(self) -> Image.Image:
        """The whole slide, small."""
        picture: Image.Image = self.image.get_thumbnail((_THUMBNAIL, _THUMBNAIL)).convert("RGB")
        return picture

    def tissue(self, thumbnail: Image.Image) -> NDArray[np.int64]:
        """The top left corners, in level-0 pixels, of tiles that are a quarter tissue or more."""
        colours = np.asarray(thumbnail.convert("HSV"))
        stained = ndimage.median_filter(colours[..., 1], 3) > _SATURATION
        mask = Image.fromarray((stained & (colours[..., 2] > _DARKEST)).astype(np.float32))
        grid = [size // self.step for size in self.image.dimensions]
        if not all(grid):
            return np.empty((0, 2), np.int64)
        right, bottom = np.multiply(grid, self.step) / self.image.dimensions * mask.size
        share = mask.resize((grid[0], grid[1]), Image.Resampling.BOX, (0, 0, right, bottom))
        return np.argwhere(np.asarray(share) >= _TISSUE_SHARE)[:, ::-1] * self.step

    def tiles(self, corners: NDArray[np.int64], batch_size: int) -> Iterator[Tensor]:
        """Batches of ``(tiles, 3, tile, tile)`` RGB values from 0 to 1."""
        level = self.image.get_best_level_for_downsample(1.01 * self.step / self.tile)
        side = round(self.step / self.image.level_downsamples[level])
        for start in range(0, len(corners), batch_size):
            tiles = []
            for corner in corners[start : start + batch_size].tolist():
                region = self.image.read_region(corner, level, (side, side))
                white = Image.new("RGBA", region.size, "white")
                tile = Image.alpha_composite(white, region).convert("RGB")
                tiles.append(np.asarray(tile.resize((self.tile,) * 2, Image.Resampling.LANCZOS)))
            yield torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2) / 255
