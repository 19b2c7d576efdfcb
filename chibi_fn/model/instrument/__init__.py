"""Instruments: Jones terms, which turn the sky's visibilities into those that are measured."""

from chibi_fn.backend import Array
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.piece import Piece, Values


class Instrument(Piece):
    """One of your own defines `__call__`, and `scalars` if it has parameters."""

    def __call__(self, values: Values, rows: Visibilities, visibility: Array) -> Array:
        """`visibility[..., rows]` after this term."""
        raise NotImplementedError
