"""The transform as an FFT and interpolation, for many visibilities.

The image is real, so half of the uv plane is enough, and only the columns that the data reach go
through the second FFT. VLBI data crowd along tracks: neighbours share one small patch of the uv
grid, which turns their interpolation into matrix products. The kernel is the "exponential of a
semicircle" of Barnett, Magland and af Klinteberg (2019).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse

from chibi_fn.backend import Array, Backend, HostArray, matmul, namespace, sum_of_products
from chibi_fn.backend.fourier import fft_namespace
from chibi_fn.backend.primitives import as_complex
from chibi_fn.backend.sparse import Sparse

OVERSAMPLING = 1.6


@dataclass(frozen=True)
class Spectrum:
    """The image's padded FFT, on columns `-margin` to `columns` of the uv grid."""

    shape: tuple[int, int]
    padded: tuple[int, int]
    margin: int
    columns: int
    taper: Array
    """[y, x]: undoes the interpolation kernel."""
    weights: Array
    """Undoes the inverse real FFT's doubling of the columns that have a mirror image."""

    def forward(self, image: Array) -> Array:
        xp, fft = namespace(image), fft_namespace(image)
        half = fft.rfft(_pad_about_origin(image * self.taper, self.padded[1], axis=-1), axis=-1)
        low, high = self._mirrored
        parts = (_mirror(half[..., low]), half[..., : self._kept], _mirror(half[..., high]))
        rows = _pad_about_origin(xp.concat(parts, axis=-1), self.padded[0], axis=-2)
        return fft.fft(rows, axis=-2)

    def adjoint(self, cells: Array) -> Array:
        fft = fft_namespace(cells)
        rows = _crop_about_origin(fft.ifft(cells, axis=-2, norm="forward"), self.shape[0], axis=-2)
        low, high = self._mirrored
        end = self.margin + self._kept
        half = _add_at(rows[..., self.margin : end], _mirror(rows[..., : self.margin]), low)
        half = _add_at(half, _mirror(rows[..., end:]), high)
        padded = fft.irfft(half * self.weights, n=self.padded[1], axis=-1, norm="forward")
        return _crop_about_origin(padded, self.shape[1], axis=-1) * self.taper

    @property
    def _kept(self) -> int:
        return min(self.columns, self.padded[1] // 2 + 1)

    @property
    def _mirrored(self) -> tuple[slice, slice]:
        """The columns whose conjugates lie below zero and beyond the Nyquist frequency."""
        last = self._kept - 1
        return slice(1, self.margin + 1), slice(last - (self.columns - self._kept), last)


def _mirror(columns: Array) -> Array:
    xp = namespace(columns)
    return xp.conj(xp.flip(columns, axis=-1))


def _add_at(whole: Array, part: Array, columns: slice) -> Array:
    if columns.start == columns.stop:
        return whole
    parts = (whole[..., : columns.start], whole[..., columns] + part, whole[..., columns.stop :])
    return namespace(whole).concat(parts, axis=-1)


def _along(array: Array, span: slice, axis: int) -> Array:
    return array[..., span] if axis == -1 else array[..., span, :]


def _pad_about_origin(array: Array, size: int, *, axis: int) -> Array:
    """Pad with zeros so that the middle element lands at index zero."""
    xp = namespace(array)
    shape, middle = list(array.shape), array.shape[axis] // 2
    shape[axis] = size - shape[axis]
    zeros = xp.broadcast_to(xp.zeros_like(_along(array, slice(1), axis)), tuple(shape))
    parts = (_along(array, slice(middle, None), axis), zeros, _along(array, slice(middle), axis))
    return xp.concat(parts, axis=axis)


def _crop_about_origin(array: Array, size: int, *, axis: int) -> Array:
    before = _along(array, slice(array.shape[axis] - size // 2, None), axis)
    return namespace(array).concat(
        (before, _along(array, slice(size - size // 2), axis)), axis=axis
    )


@dataclass(frozen=True)
class GriddedTransform:
    """Visibilities fill `[groups, slots]`; each group reads a square patch of uv cells."""

    spectrum: Spectrum
    cell_of_patch: Array
    patches_to_cells: Callable[[Array], Array]
    kernel_y: Array
    """[groups, 1, patch, slots], zero in empty slots."""
    kernel_x: Array
    """[groups, patch, slots]"""
    turned_kernel_x: Array
    """Its transpose, stored, since small products are twice as fast without one."""
    slot_of_visibility: Array
    """[2 × visibilities]: where the real parts are, then the imaginary ones."""
    visibility_of_slot: Array
    units: Array
    """[2, visibilities]: what the interpolated real and imaginary parts are multiplied by."""

    def forward(self, image: Array) -> Array:
        xp = namespace(image)
        batch, (groups, patch, slots) = image.shape[:-2], self.kernel_x.shape
        cells = xp.reshape(self.spectrum.forward(image), (*batch, -1))
        near = xp.reshape(xp.take(cells, self.cell_of_patch, axis=-1), (*batch, groups, patch, -1))
        rows = matmul(xp.concat((xp.real(near), xp.imag(near)), axis=-2), self.kernel_x)
        rows = xp.reshape(rows, (*batch, groups, 2, patch, slots))
        parts = xp.reshape(sum_of_products(rows, self.kernel_y, axis=-2), (*batch, -1))
        terms = xp.reshape(xp.take(parts, self.slot_of_visibility, axis=-1), (*batch, 2, -1))
        return terms[..., 0, :] * self.units[0, :] + terms[..., 1, :] * self.units[1, :]

    def adjoint(self, visibility: Array) -> Array:
        xp = namespace(visibility)
        batch, (groups, _, slots) = visibility.shape[:-1], self.kernel_x.shape
        parts = xp.real(xp.conj(visibility)[..., None, :] * self.units)
        filled = xp.take(xp.reshape(parts, (*batch, -1)), self.visibility_of_slot, axis=-1)
        rows = xp.reshape(filled, (*batch, groups, 2, 1, slots)) * self.kernel_y
        near = matmul(xp.reshape(rows, (*batch, groups, -1, slots)), self.turned_kernel_x)
        planes = self.patches_to_cells(xp.reshape(near, (*batch, -1)))
        planes = xp.reshape(planes, (*batch, 2, self.spectrum.padded[0], -1))
        return self.spectrum.adjoint(as_complex(planes[..., 0, :, :], planes[..., 1, :, :]))


class _Layout(NamedTuple):
    """Where the visibilities fall on the half uv grid."""

    padded: tuple[int, int]
    width: int
    position: HostArray
    """[2, visibilities] in cells, y then x, with x not negative."""
    mirrored: HostArray

    @property
    def first_cell(self) -> HostArray:
        return np.ceil(self.position - self.width / 2).astype(np.int64)

    def tile_keys(self, tile: int) -> HostArray:
        row, column = self.first_cell // tile
        keys: HostArray = row * 4 * self.padded[1] + column
        return keys


def _lay_out(
    shape: tuple[int, int], along_x: HostArray, along_y: HostArray, tolerance: float
) -> _Layout:
    width = math.ceil(math.log(40 / tolerance) / (math.pi * math.sqrt(1 - 1 / OVERSAMPLING)))
    least = (max(OVERSAMPLING * pixels, 4 * width + 16) for pixels in shape)
    ny, nx = (2 * scipy.fft.next_fast_len(math.ceil(size / 2), real=True) for size in least)
    # The FFT has the opposite sign, and repeats with a period of one cycle per pixel.
    cycles = (0.5 - np.stack([along_y, along_x])) % 1 - 0.5
    mirrored = cycles[1] < 0
    return _Layout((ny, nx), width, np.where(mirrored, -cycles, cycles) * [[ny], [nx]], mirrored)


def _best_grouping(layout: _Layout) -> tuple[float, int, int]:
    """The rough cost in nanoseconds, the side of the tile that a group covers, and its slots."""
    counts = {t: np.unique(layout.tile_keys(t), return_counts=True)[1] for t in (1, 2, 4, 8)}
    options = []
    for tile, slots in product(counts, (2, 4, 8, 16, 32, 64)):
        patch = layout.width + tile - 1
        each = 300 + 5 * patch**2 + 2 * patch * slots
        options.append((float(np.ceil(counts[tile] / slots).sum() * each), tile, slots))
    return min(options)


def cost(shape: tuple[int, int], along_x: HostArray, along_y: HostArray, tolerance: float) -> float:
    """Rough nanoseconds for a transform and its adjoint."""
    layout = _lay_out(shape, along_x, along_y, tolerance)
    ny, nx = layout.padded
    transforms = 5 * shape[0] * nx + 12 * ny * (layout.position[1].max() + layout.width)
    return float(1e5 + transforms + _best_grouping(layout)[0])


def plan(
    shape: tuple[int, int], along_x: HostArray, along_y: HostArray, tolerance: float, on: Backend
) -> GriddedTransform:
    """`along_x` and `along_y` are the baselines in cycles per pixel."""
    layout = _lay_out(shape, along_x, along_y, tolerance)
    _, tile, slots = _best_grouping(layout)
    slot, member, filled = _fill_slots(layout.tile_keys(tile), slots)
    corner = layout.first_cell[:, member[:, 0]] // tile * tile
    cell_y, cell_x = cell = corner[:, :, None] + np.arange(layout.width + tile - 1)
    distance = cell[..., None] - layout.position[:, member][:, :, None, :]
    kernel_y, kernel_x = _kernel(distance, layout.width) * filled[:, None, :]

    margin = max(0, -int(cell_x.min()))
    spectrum = _plan_spectrum(shape, layout, margin, max(int(cell_x.max()), margin) + 1, on)
    stride = margin + spectrum.columns
    flat = cell_y[:, :, None] % layout.padded[0] * stride + cell_x[:, None, :] + margin
    cells, part = layout.padded[0] * stride, np.arange(2)[:, None]
    targets = (flat.reshape(len(flat), 1, -1) + cells * part).ravel()
    scatter = scipy.sparse.coo_array(
        (np.ones(targets.size), (targets, np.arange(targets.size))), (2 * cells, targets.size)
    )
    # The FFT's origin is a pixel, half a pixel from the middle of an even axis.
    phase = np.exp(1j * np.pi * (along_y * (1 - shape[0] % 2) + along_x * (1 - shape[1] % 2)))
    units = np.stack([phase, np.where(layout.mirrored, -1j, 1j) * phase])
    place = (slot + (slot // slots + part) * slots).ravel()
    source = (member[:, None, :] + len(slot) * part).ravel()
    tables = on.put((kernel_y[:, None], kernel_x, kernel_x.mT, place, source, units))
    return GriddedTransform(spectrum, on.asarray(flat.ravel()), Sparse(scatter), *tables)


def _fill_slots(keys: HostArray, slots: int) -> tuple[HostArray, HostArray, HostArray]:
    """Group equal keys: each item's flat slot, each slot's item, and which slots are filled."""
    order = np.argsort(keys, kind="stable")
    counts = np.unique(keys, return_counts=True)[1]
    padding = -counts % slots
    slot = np.empty_like(order)
    slot[order] = np.arange(len(keys)) + np.repeat(np.cumsum(padding) - padding, counts)
    member = np.full(len(keys) + padding.sum(), -1)
    member[slot] = np.arange(len(keys))
    member = member.reshape(-1, slots)
    return slot, np.maximum(member, 0), member >= 0


def _kernel(cells: HostArray, width: int) -> HostArray:
    sharpness = 0.97 * np.pi * (1 - 0.5 / OVERSAMPLING) * width
    inside = 1 - (2 * cells / width) ** 2
    return np.where(inside > 0, np.exp(sharpness * (np.sqrt(inside.clip(min=0)) - 1)), 0.0)


def _plan_spectrum(
    shape: tuple[int, int], layout: _Layout, margin: int, columns: int, on: Backend
) -> Spectrum:
    nodes, weights = np.polynomial.legendre.leggauss(4 * layout.width)
    cells = nodes * layout.width / 2
    area = _kernel(cells, layout.width) * weights * layout.width / 2
    response_y, response_x = (
        np.cos(2 * np.pi * np.outer((np.arange(pixels) - pixels // 2) / size, cells)) @ area
        for pixels, size in zip(shape, layout.padded, strict=True)
    )
    nyquist = layout.padded[1] // 2
    halving = np.where(np.arange(min(columns, nyquist + 1)) % nyquist == 0, 1.0, 0.5)
    taper = 1 / np.outer(response_y, response_x)
    return Spectrum(shape, layout.padded, margin, columns, on.asarray(taper), on.asarray(halving))
