"""Opening a run for its results, with frequencies and beams as users give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TypeAlias

import numpy as np

from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam, fitted_beam
from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.execution.judging import summary_of
from chibi_fn.images.grid import Grid
from chibi_fn.io import units
from chibi_fn.io.run import Run, open_run
from chibi_fn.io.units import Quantity

FITTED = "fit"
_FURTHEST_EXTRAPOLATION = 10
"""As a factor in frequency, beyond the outer bands."""
_SAME_BAND = 0.03


@dataclass(frozen=True, eq=False)
class Results(Averages):
    run: Run

    @cached_property
    def summary(self) -> Summary:
        return summary_of(self.run, self.centres)

    def emission(self, beam: Beam | None = None, frequency: float | None = None) -> HostArray:
        return np.asarray(super().emission(beam, frequency) & self.summary.detected)

    def require_source(self, wanted: str) -> None:
        if not self.summary.detected:
            raise ChibiError(f"no source is detected, so there is no {wanted} to measure")

    def frequency(self, value: Quantity | None) -> float:
        """Hz, from text such as `15GHz`. None means the reference frequency."""
        if value is None:
            return self.run.reference_frequency
        frequency, low, high = units.frequency(value, "freq"), *self._usable_frequencies()
        if not low <= frequency <= high:
            law = "spectral law holds" if self.run.model.maps else "one image holds"
            raise ChibiError(
                f"this run's {law} from {low / 1e9:.4g} to {high / 1e9:.4g} GHz, not at {value}"
            )
        return frequency

    def _usable_frequencies(self) -> tuple[float, float]:
        known = [*self.run.frequencies, self.run.reference_frequency]
        margin = _FURTHEST_EXTRAPOLATION if self.run.model.maps else 1 + _SAME_BAND
        return min(known) / margin, max(known) * margin

    def beam(self, value: Quantity | Beam = FITTED) -> Beam:
        """From `fit`, which takes the lowest band's, `20uas`, or `1mas,0.5mas,-10deg`."""
        if isinstance(value, str) and value.strip().lower() == FITTED:
            return fitted_beam(self.run.observed[0][0])
        beam, grid = value if isinstance(value, Beam) else _parsed_beam(value), self.run.grid
        if not 0 < beam.minor <= beam.major <= max(grid.nx * grid.dx, grid.ny * grid.dy):
            raise ChibiError("a beam's axes are positive, major first, and fit in the field")
        return beam


def _parsed_beam(value: Quantity) -> Beam:
    sizes = [units.angle(each, "beam") for each in listed(value)]
    if len(sizes) not in (1, 3):
        raise ChibiError(f"beam is {FITTED}, a width such as 20uas, or MAJOR,MINOR,ANGLE")
    return Beam(*sizes) if len(sizes) == 3 else Beam(sizes[0], sizes[0])


def listed(value: Quantity) -> list[Quantity]:
    """The parts of text with commas, or of a sequence; or else the one value."""
    if isinstance(value, str):
        return [each.strip() for each in value.split(",")]
    return list(value) if getattr(value, "ndim", isinstance(value, list | tuple)) else [value]


Source: TypeAlias = str | PathLike[str] | Results


def open_results(run: Source) -> Results:
    """Pass this, in place of a path, to several figures or exports: each average is made once."""
    results = run if isinstance(run, Results) else Results(open_run(run))
    if not results.run.draws_done:
        raise ChibiError(f"{results.run.address} has no draws yet: it is still warming up")
    return results


@dataclass(frozen=True)
class PosteriorMaps:
    """Maps are `[y, x]`, with x growing to the east. Each `Moments` has `mean` and `deviation`."""

    grid: Grid
    """With a `beam` it is wider than the run's, so that no flux is lost."""
    intensity: Moments
    """At the reference frequency: Jy/pixel, or Jy/beam with a `beam`."""
    log10_intensity: Moments
    bands: Moments
    """`[bands, y, x]`"""
    spectral: Moments
    """`[terms, y, x]`: α, then the curvature β, and so on; or the maps of the run's law."""
    summary: Summary
    beam: Beam | None
    measured: HostArray
    """`[terms, y, x]`: where `spectral` is measured by the data, and not left to its prior."""


def posterior_maps(run: Source, *, beam: Quantity | None = None) -> PosteriorMaps:
    """Means and deviations over the centred draws that a run has so far."""
    results = open_results(run)
    restoring = None if beam is None else results.beam(beam)
    frequencies = [results.run.reference_frequency, *results.run.frequencies]
    reference, *bands = results.images(frequencies, restoring)
    grid, terms = results.grid(restoring), range(1, len(results.run.model.maps) + 1)
    measured = np.array([results.constrained(term, restoring) for term in terms], bool)
    return PosteriorMaps(
        grid,
        reference.linear,
        reference.log10,
        stacked([each.linear for each in bands]),
        results.spectral(restoring),
        results.summary,
        restoring,
        measured.reshape(-1, *grid.shape),
    )


def stacked(planes: Sequence[Moments]) -> Moments:
    counts, means, squares = zip(*planes, strict=True)
    return Moments(counts[0], np.stack(means), np.stack(squares))
