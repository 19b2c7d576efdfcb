"""The Fourier transform from pixels to visibilities: V(u, v) = Σ I(x, y) exp(+2πi(ux + vy))."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, backend_of, linear, namespace
from chibi_fn.data.bands import rows_by_label
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.transform import gridded, projected

PIXEL_SHAPES = {"point": 0, "square": 1, "bspline": 4}
"""The power of sinc(u dx) sinc(v dy) by which each shape multiplies the visibilities."""
TOLERANCES = {"float32": 1e-5, "float64": 1e-7}
"""Default largest error of a visibility, as a fraction of the image's summed absolute flux."""
METHODS = {"projected": projected, "gridded": gridded}


class CentredTransform(Protocol):
    """The transform of point pixels about the middle of the grid."""

    def forward(self, image: Array) -> Array: ...

    def adjoint(self, visibility: Array) -> Array: ...


@dataclass(frozen=True)
class Transform:
    """A planned transform for one grid and one set of baselines."""

    centred: CentredTransform
    factor: Array
    """The pixel's own transform, and the phase of the grid's middle."""

    def forward(self, image: Array) -> Array:
        """Real `[..., y, x]` to complex `[..., visibilities]`."""
        return linear(self.centred.forward, self.centred.adjoint, image) * self.factor

    def adjoint(self, visibility: Array) -> Array:
        """The exact transpose of `forward`, with real and imaginary parts as separate numbers."""
        return self.centred.adjoint(visibility * namespace(visibility).conj(self.factor))


def image_visibilities(
    images: Sequence[Array], grid: Grid, pixel_shape: str, rows: Visibilities
) -> Array:
    """`[..., rows]`, from an image `[..., y, x]` for each plane that has rows, in order."""
    xp, on = namespace(images[0]), Backend(precision=backend_of(images[0]).precision)
    if not rows.baseline_length.any():
        fluxes = xp.stack([xp.sum(each, axis=(-2, -1)) for each in images], axis=-1)
        return xp.take(fluxes, np.unique(rows.plane, return_inverse=True)[1], axis=-1)

    def plan() -> list[Transform]:
        how = partial(plan_transform, grid, backend=on, pixel_shape=pixel_shape)
        return [how(rows.u[own], rows.v[own]) for own in rows_by_label(rows.plane)]

    transforms = rows.planned((grid, pixel_shape, on.precision), plan)
    joined = xp.concat(list(map(Transform.forward, transforms, images)), axis=-1)
    if (np.diff(rows.plane) >= 0).all():
        return joined
    return xp.take(joined, np.argsort(np.argsort(rows.plane, kind="stable")), axis=-1)


def plan_transform(
    grid: Grid,
    u: HostArray,
    v: HostArray,
    *,
    backend: Backend | None = None,
    pixel_shape: str = "point",
    tolerance: float | None = None,
    method: str | None = None,
) -> Transform:
    """Plan the transform to baselines `u`, `v` in wavelengths, by the cheaper method."""
    if pixel_shape not in PIXEL_SHAPES:
        raise ChibiError(f"the pixel shape is one of {', '.join(PIXEL_SHAPES)}, not {pixel_shape}")
    backend = backend or Backend()
    tolerance = tolerance or TOLERANCES[backend.precision]
    method = method or cheaper_method(grid, u, v, tolerance)
    cycles_x, cycles_y = u * grid.dx, v * grid.dy
    pixel = (np.sinc(cycles_x) * np.sinc(cycles_y)) ** PIXEL_SHAPES[pixel_shape]
    factor = pixel * np.exp(2j * np.pi * (u * grid.x0 + v * grid.y0))
    centred = METHODS[method].plan(grid.shape, cycles_x, cycles_y, tolerance, backend)
    return Transform(centred, backend.asarray(factor))


def cheaper_method(grid: Grid, u: HostArray, v: HostArray, tolerance: float) -> str:
    """From counts of operations, not timings, so that every machine makes the same choice."""
    problem = (grid.shape, u * grid.dx, v * grid.dy, tolerance)
    return min(METHODS, key=lambda name: METHODS[name].cost(*problem))
