"""A sky of circular Gaussians, and the rectangles that hold it."""

from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import FWHM_PER_SIGMA
from chibi_fn.model.transform.dirty import phasors, taper


class Box(NamedTuple):
    west: float
    east: float
    south: float
    north: float

    @classmethod
    def around(cls, x: HostArray, y: HostArray, margin: HostArray | float) -> "Box":
        edges = (x - margin).min(), (x + margin).max(), (y - margin).min(), (y + margin).max()
        return cls(*map(float, edges))

    @property
    def sides(self) -> tuple[float, float]:
        return self.east - self.west, self.north - self.south

    @property
    def middle(self) -> tuple[float, float]:
        return (self.east + self.west) / 2, (self.north + self.south) / 2

    def holds(self, x: HostArray, y: HostArray, margin: HostArray | float) -> HostArray:
        room = np.min([x - self.west, self.east - x, y - self.south, self.north - y], axis=0)
        holds: HostArray = room >= margin - 1e-9 * max(self.sides)
        return holds

    def padded(self, margin: float) -> "Box":
        return Box(self.west - margin, self.east + margin, self.south - margin, self.north + margin)

    def moved(self, east: float, north: float) -> "Box":
        return Box(self.west + east, self.east + east, self.south + north, self.north + north)

    def within(self, other: "Box") -> "Box":
        return Box(*(f(*pair) for f, *pair in zip((max, min) * 2, self, other, strict=True)))

    def beside(self, other: "Box") -> "Box":
        """The smallest that holds both."""
        return Box(*(f(*pair) for f, *pair in zip((min, max) * 2, self, other, strict=True)))


class Components(NamedTuple):
    x: HostArray
    y: HostArray
    fwhm: HostArray
    flux: HostArray

    @classmethod
    def single(cls, fwhm: float, flux: float) -> "Components":
        return cls(*np.array([[0.0], [0.0], [fwhm], [flux]]))

    @classmethod
    def joined(cls, *parts: "Components") -> "Components":
        """Of several with one place and width, the first stays."""
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.take(np.sort(np.unique(np.stack(whole[:3]), axis=1, return_index=True)[1]))

    @property
    def rows(self) -> tuple[tuple[float, ...], ...]:
        return tuple(map(tuple, np.transpose(self).tolist()))

    def take(self, which: HostArray) -> "Components":
        return Components(*(each[which] for each in self))

    def moved(self, east: float, north: float) -> "Components":
        return self._replace(x=self.x + east, y=self.y + north)

    def extent(self, margin: float = 0.0) -> Box:
        return Box.around(self.x, self.y, margin + self.fwhm / 2)

    @property
    def mean_square_radius(self) -> float:
        spread = np.cov([self.x, self.y], aweights=self.flux, bias=True).trace()
        return float(spread + 2 * np.average(self.fwhm**2, weights=self.flux) / FWHM_PER_SIGMA**2)

    def waves(self, u: HostArray, v: HostArray) -> HostArray:
        """`[rows, components]`: the visibilities of each at unit flux."""
        return phasors(np.outer(u, self.x) + np.outer(v, self.y)) * taper(np.hypot(u, v), self.fwhm)

    def visibility(self, u: HostArray, v: HostArray) -> HostArray:
        model: HostArray = (self.waves(u, v) @ self.flux.astype(np.complex64)).astype(complex)
        return model

    def brightness(self, x: HostArray, y: HostArray, beam: float) -> HostArray:
        """In Jy per beam, at points that `x` and `y` broadcast to."""
        squared = self.fwhm**2 + beam**2
        distance = (x[..., None] - self.x) ** 2 + (y[..., None] - self.y) ** 2
        shapes = np.exp(np.maximum(-0.5 * FWHM_PER_SIGMA**2 * distance / squared, -50))
        values: HostArray = shapes @ (self.flux * beam**2 / squared)
        return values
