"""Skies: from parameters to the visibilities that a perfect array would measure."""

from chibi_fn.backend import Array
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.piece import Piece, Values


class Sky(Piece):
    """Skies add. One of your own defines `__call__`, and `scalars` if it has parameters."""

    def __call__(self, values: Values, rows: Visibilities) -> Array:
        """`[..., rows]` in Jy, with V(u, v) = Σ I(x, y) exp(+2πi(ux + vy))."""
        raise NotImplementedError

    def __add__(self, other: "Sky") -> "Sky":
        return SkySum(self, other)


class SkySum(Sky):
    first: Sky
    second: Sky

    def __call__(self, values: Values, rows: Visibilities) -> Array:
        return self.first(values, rows) + self.second(values, rows)
