"""A calibration error that all of a band's stations share."""

from collections.abc import Sequence

from chibi_fn.backend import Array, namespace
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Values
from chibi_fn.model.priors import Prior


class FluxScale(Instrument):
    """One factor for each band's whole track. Independent gains average down, and this does not."""

    error: float = 0.05
    """Deviation of its logarithm."""

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        priors = [Prior.log_normal(1.0, self.error)] * rows.band_count
        return [Scalar("flux_scale", priors, dimension="band")]

    def __call__(self, values: Values, rows: Visibilities, visibility: Array) -> Array:
        scale = values["flux_scale"]
        return visibility * namespace(scale).take(scale, rows.band, axis=-1)
