"""Make an image stack from files."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from os import PathLike

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.execution.ensemble_inputs import Chunk, Inputs, find_sources, image_at
from chibi_fn.execution.progress import progress_bar
from chibi_fn.images.grid import Grid
from chibi_fn.images.prepare import Preparation, regridded
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.io import units
from chibi_fn.io.fits_image import Orientation
from chibi_fn.io.stack import fill_stack
from chibi_fn.io.units import Quantity


def stack_images(
    inputs: Inputs,
    out: str | PathLike[str],
    *,
    fov: Quantity | None = None,
    pixels: int | None = None,
    freq: Quantity | None = None,
    orientation: Orientation = None,
    progress: bool = True,
) -> int:
    """Gather FITS files, folders, stacks or runs into a new stack, and count its images.

    They must share a grid, unless `fov` or `pixels` asks for one about the first image's middle.
    """
    frequency = None if freq is None else units.frequency(freq, "freq")
    sources = find_sources(inputs, orientation=orientation, frequency=frequency)
    common = Preparation(fov=None if fov is None else units.angle(fov, "fov"), pixels=pixels)
    first = image_at(sources, 0)
    like = replace(first, grid=common.grid_for(first.grid))
    names = [name for source in sources for name in source.names]
    images = _on_one_grid(sources, like, may_regrid=common != Preparation())
    with progress_bar("Stacking", len(names), unit="image", show=progress) as bar:

        def block(rows: slice) -> HostArray:
            bar.update(rows.stop - rows.start)
            return np.stack(list(islice(images, rows.stop - rows.start)))

        fill_stack(out, block, like.grid, names, unit=like.unit)
    return len(names)


def _on_one_grid(sources: list[Chunk], like: SkyImage, *, may_regrid: bool) -> Iterator[HostArray]:
    for source in sources:
        for name, image in zip(source.names, source.images(), strict=True):
            if isinstance(image, ChibiError):
                raise ChibiError(f"{name}: {image}")
            if image.unit != like.unit:
                raise ChibiError(f"{name} is in {image.unit!r}, the first image in {like.unit!r}")
            if _same_pixels(image.grid, like.grid):
                yield image.pixels
            elif may_regrid:
                yield regridded(image, like.grid).pixels
            else:
                raise ChibiError(f"{name} is not on the first image's grid: set --fov and --pixels")


def _same_pixels(a: Grid, b: Grid) -> bool:
    """To within the rounding of a header."""
    return a.shape == b.shape and all(
        np.abs(mine - theirs).max() < 1e-5 * step
        for mine, theirs, step in ((a.x, b.x, a.dx), (a.y, b.y, a.dy))
    )
