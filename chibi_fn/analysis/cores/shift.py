"""The core's position at each band, with the bands registered on the jet."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chibi_fn.analysis.cores.moves import core_moves
from chibi_fn.analysis.cores.position import (
    Index,
    NoJet,
    Registration,
    independent_bands,
    index_posterior,
)
from chibi_fn.analysis.fit.replicas import thinned
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.analysis.maps.centring import sharp_shift
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam, restore
from chibi_fn.analysis.verdict.convergence import has_mixed
from chibi_fn.analysis.verdict.mixing import mixing
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import MAS
from chibi_fn.images.text import frequency_text

MOST_DRAWS, _TEMPLATE_DRAWS = 400, 200
NARROWEST_SPAN = 1.05
"""The ratio of the outer bands' frequencies, under which the core has no room to move."""
_MOST_FAILURES = 0.1
_DETECTED = 3
_COLUMNS = ("along", "east", "north")


@dataclass(frozen=True, eq=False)
class CoreShift:
    """Each band's core, in mas from the highest band's. Arrays begin with an axis of bands."""

    frequencies_hz: HostArray
    along_mas: HostArray
    """Down the jet."""
    along_mas_std: HostArray
    east_mas: HostArray
    east_mas_std: HostArray
    north_mas: HostArray
    north_mas_std: HostArray
    registration_mas_std: HostArray
    """The part of `along_mas_std` that comes from parts of the jet disagreeing."""
    jet_angle_deg: float
    k: Index | None
    """None where it cannot be measured. The `notes` say why."""
    converged: bool
    """Both the run, and the draws of the shift itself."""
    notes: list[str]
    draws_mas: HostArray = field(repr=False)
    """`[bands, draws, 2]`, east then north. Their scatter is only a part of the error."""
    registration: Registration = field(repr=False)

    def table(self) -> list[list[str]]:
        """Text, with the headings first and no row for the highest band."""
        rows = [["Band", *(f"{name.capitalize()} (mas)" for name in _COLUMNS)]]
        for band, frequency in enumerate(self.frequencies_hz[:-1]):
            values = (
                (getattr(self, f"{name}_mas")[band], getattr(self, f"{name}_mas_std")[band])
                for name in _COLUMNS
            )
            rows.append([frequency_text(frequency), *(with_error(*pair) for pair in values)])
        return rows

    def findings(self) -> Iterator[str]:
        yield (
            f"Each core is measured from that at {frequency_text(self.frequencies_hz[-1])}. "
            f"The jet leaves it at {self.jet_angle_deg:.0f}° east of north."
        )
        if self.k:
            yield f"k = {self.k.median:.2f} ({self.k.low:.2f} to {self.k.high:.2f})."
        yield from self.notes

    def to_json(self) -> dict[str, Any]:
        plain = {n: v for n, v in vars(self).items() if n not in ("draws_mas", "registration")}
        beam = self.registration.template.beam
        return {n: v.tolist() if isinstance(v, np.ndarray) else v for n, v in plain.items()} | {
            "k": self.k and {name: getattr(self.k, name) for name in ("median", "low", "high")},
            "beam_mas": [beam.major / MAS, beam.minor / MAS],
        }


def with_error(value: float, error: float) -> str:
    """To the error's second digit."""
    digits = max(1 - math.floor(math.log10(error)), 0) if error > 0 else 3
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def core_shift_of(
    results: Averages,
    beam: Beam | None,
    start: HostArray | None,
    radius: float | None,
    region: HostArray,
) -> CoreShift:
    """The core is sought from the point `start`, and the jet in the mask `region`.

    Its `converged` judges the shift's own draws alone.
    """
    run, grid = results.run, results.run.grid
    if run.frequencies[-1] < NARROWEST_SPAN * run.frequencies[0] or not (
        run.model.has_fields and run.model.maps
    ):
        raise NoJet("a core shift needs bands at least 5% apart, and a raster with spectral maps")
    # The fitted beam is wider than need be, and blends the core with the inner jet.
    width = max(run.observed[0][0].beam, 2 * (pixel := max(grid.dx, grid.dy)))
    if (beam := beam or Beam(width, width)).minor < 2 * pixel:
        raise ChibiError("a core shift needs a beam at least two pixels wide")
    plain, restored = Moments(), Moments()
    for images in _images(results, _TEMPLATE_DRAWS):
        plain, restored = plain.including(images), restored.including(restore(images, grid, beam))
    registration = Registration.of(
        plain.mean, restored, grid, beam, start=start, core_radius=radius, region=region
    )
    shifts, misfit = _measured(results, registration)
    moves, noise = core_moves(results, registration, MOST_DRAWS)
    return _summarised(results, registration, (shifts + moves) / MAS, misfit, noise / MAS**2)


def _images(results: Averages, most: int) -> Iterator[HostArray]:
    """Centred draws, in pieces `[draws, bands, y, x]`, chain after chain."""
    run = results.run
    for chain, start, stop, picked in thinned(run, most):
        sky, centres = run.sky(chain, start, stop), results.centres[chain, start:stop][picked]
        images = np.stack([sky.intensity(each)[picked] for each in run.frequencies], axis=1)
        yield sharp_shift(images, run.grid, -centres, positive=True)


def _measured(results: Averages, registration: Registration) -> tuple[HostArray, HostArray]:
    """The shifts `[chains, draws, bands, 2]`, and the jet's mean misfit `[bands, points]`."""
    shifts, misfit = [], Moments()
    for images in _images(results, MOST_DRAWS):
        found, misfits = registration.measure(images)
        shifts.append(found)
        if (is_good := np.isfinite(found).all(axis=(1, 2))).any():
            misfit = misfit.including(misfits[is_good])
    return np.concatenate(shifts).reshape(results.run.chains, -1, *found.shape[1:]), misfit.mean


def _summarised(
    results: Averages,
    registration: Registration,
    shifts: HostArray,
    misfit: HostArray,
    noise: HostArray,
) -> CoreShift:
    draws, notes = _good_draws(shifts)
    mean, template = draws.mean(axis=0), registration.template
    disagreement = template.disagreement(misfit) / MAS**2
    covariance = np.cov(draws.reshape(len(draws), -1).T) + noise + disagreement
    direction = template.direction(registration.core)
    along = np.kron(np.eye(len(mean)), direction)
    along_std, registration_std = (
        np.sqrt(np.abs(np.diag(along @ each @ along.T))) for each in (covariance, disagreement)
    )
    east_std, north_std = np.sqrt(np.abs(np.diag(covariance))).reshape(-1, 2).T
    is_detected = abs(mean[0] @ direction) > _DETECTED * along_std[0]
    k = _index(results, mean, covariance, notes, is_detected=is_detected)
    notes += (unmixed := _unmixed(np.where(np.isfinite(shifts), shifts, mean)))
    return CoreShift(
        np.array(results.run.frequencies),
        *(mean @ direction, along_std),
        *(mean[:, 0], east_std),
        *(mean[:, 1], north_std),
        registration_std,
        math.degrees(math.atan2(*direction)),
        k,
        not unmixed,
        notes,
        draws.swapaxes(0, 1),
        registration,
    )


def _good_draws(shifts: HostArray) -> tuple[HostArray, list[str]]:
    is_good = np.isfinite(shifts).all(axis=(2, 3))
    failed = f"{np.count_nonzero(~is_good)} of {is_good.size} draws"
    if 1 - is_good.mean() > _MOST_FAILURES:
        raise NoJet(
            f"the bands' jets could not be matched in {failed}: the jet has no knot that every "
            "band sees, or the chains have left the bands over a beam apart"
        )
    if is_good.sum() < 4 * shifts.shape[2]:
        raise NoJet(f"a core shift needs at least {4 * shifts.shape[2]} draws")
    return shifts[is_good], [] if is_good.all() else [f"The jets did not match in {failed}."]


def _index(
    results: Averages,
    mean: HostArray,
    covariance: HostArray,
    notes: list[str],
    *,
    is_detected: bool,
) -> Index | None:
    frequencies = np.array(results.run.frequencies)
    bands = independent_bands(frequencies, len(results.run.model.maps))
    if tied := [frequency_text(each) for each in np.delete(frequencies, bands)]:
        notes.append(
            f"The spectral law ties the core at {', '.join(tied)} to the others. Image with "
            f"--order {len(frequencies) - 1} to free every band."
        )
    if not is_detected:
        notes.append(f"The shift between the outer bands is under {_DETECTED} times its error.")
    elif len(bands) < 3:
        notes.append("k needs three bands, and --order 2 or more.")
    else:
        rows = (2 * bands[:, None] + [0, 1]).ravel()
        return index_posterior(frequencies[bands], mean[bands], covariance[np.ix_(rows, rows)])
    return None


def _unmixed(shifts: HostArray) -> list[str]:
    """The run's verdict does not look at where the bands lie against each other."""
    found = mixing(shifts[:, :, :-1].reshape(*shifts.shape[:2], -1))
    # Only `MOST_DRAWS` are measured, so not all can be asked to be effective ones.
    if has_mixed(found, MOST_DRAWS / 4):
        return []
    figures = f"R-hat {found.rhat:.3f} and ESS {found.least_ess:.0f}"
    return [f"NOT CONVERGED: the shift's own draws have {figures}."]
