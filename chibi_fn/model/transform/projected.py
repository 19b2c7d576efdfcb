"""The transform as real matrix products, for few visibilities.

exp(2πi(ux + vy)) splits into cosines and sines of each axis. Up to the longest baseline these
span few dimensions, so the image is first projected on that span.
"""

import math
from dataclasses import dataclass

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, matmul, namespace, sum_of_products
from chibi_fn.backend.primitives import as_complex


@dataclass(frozen=True)
class ProjectedTransform:
    """Axes of length 2 hold the cosine and the sine; `rank` is the size of an axis's span."""

    basis_y: Array
    """[2 × rank, y]"""
    basis_x: Array
    """[2, x, rank]"""
    waves_y: Array
    """[2, rank, visibilities]"""
    waves_x: Array
    """[2, rank, visibilities]"""

    def forward(self, image: Array) -> Array:
        xp, count = namespace(image), self.waves_x.shape[-1]
        # The batch joins the rows, so that each product is one large one.
        along_y = xp.reshape(matmul(self.basis_y, image), (-1, image.shape[-1]))
        rows = matmul(matmul(along_y, self.basis_x), self.waves_x)
        rows = xp.reshape(rows, (2, *image.shape[:-2], 2, -1, count))
        terms = sum_of_products(rows, self.waves_y, axis=-2)
        real = terms[0, ..., 0, :] - terms[1, ..., 1, :]
        return as_complex(real, terms[0, ..., 1, :] + terms[1, ..., 0, :])

    def adjoint(self, visibility: Array) -> Array:
        xp = namespace(visibility)
        *batch, count = visibility.shape
        real, imag = (part(visibility)[None, ..., None, None, :] for part in (xp.real, xp.imag))
        pairs = (xp.concat(each, axis=-3) for each in ((real, imag), (imag, -real)))
        rows = xp.reshape(xp.concat(tuple(pairs), axis=0) * self.waves_y, (2, -1, count))
        halves = matmul(matmul(rows, self.waves_x.mT), self.basis_x.mT)
        along_y = xp.reshape(halves[0, ...] + halves[1, ...], (*batch, -1, halves.shape[-1]))
        return matmul(self.basis_y.mT, along_y)


def plan(
    shape: tuple[int, int], along_x: HostArray, along_y: HostArray, tolerance: float, on: Backend
) -> ProjectedTransform:
    """`along_x` and `along_y` are the baselines in cycles per pixel."""
    basis_y, waves_y = _factorise(shape[0], along_y, tolerance)
    basis_x, waves_x = _factorise(shape[1], along_x, tolerance)
    arrays = (basis_y.reshape(-1, shape[0]), basis_x.mT, waves_y, waves_x)
    return ProjectedTransform(*on.put(arrays))


def cost(shape: tuple[int, int], along_x: HostArray, along_y: HostArray, tolerance: float) -> float:
    """Rough nanoseconds for a transform and its adjoint."""
    ny, nx = shape
    span_y, span_x = (
        min(pixels, 2 * np.abs(cycles).max() * pixels - math.log(tolerance))
        for pixels, cycles in ((ny, along_y), (nx, along_x))
    )
    products = span_y * (ny * nx + nx * span_x + span_x * len(along_x))
    return float(0.04 * products + 0.8 * span_y * len(along_x))


def _waves(pixels: int, cycles: HostArray) -> HostArray:
    phase = 2 * np.pi * np.outer(cycles, np.arange(pixels) - (pixels - 1) / 2)
    return np.stack([np.cos(phase), np.sin(phase)])


def _factorise(pixels: int, cycles: HostArray, tolerance: float) -> tuple[HostArray, HostArray]:
    """An orthonormal basis `[2, rank, pixels]` and the coefficients of each wave on it."""
    longest = min(np.abs(cycles).max(), 0.5)
    probes = longest * np.cos(np.linspace(0, np.pi / 2, pixels + 16))
    left, values, right = np.linalg.svd(_waves(pixels, probes), full_matrices=False)
    largest_term = values * np.abs(left).max(axis=1) * np.abs(right).max(axis=2)
    error_without = np.cumsum(largest_term[:, ::-1], axis=1)[:, ::-1].max(axis=0)
    basis = right[:, : max(1, np.count_nonzero(error_without > tolerance / 3))]
    return basis, basis @ _waves(pixels, cycles).mT
