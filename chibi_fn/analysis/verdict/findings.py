"""What casts doubt on a run, converged or not. Each finding ends with what to do."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy.signal import correlate

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.fit.replicas import last_residuals
from chibi_fn.analysis.sky_draws import blurred, lattice
from chibi_fn.analysis.verdict.beyond_field import beyond_field
from chibi_fn.analysis.verdict.instrument_warnings import instrument_warnings
from chibi_fn.analysis.verdict.lost_weight import excess_noise, lost_weight
from chibi_fn.analysis.verdict.monitoring import Monitor, offset_text
from chibi_fn.analysis.verdict.words import chains_text, listed
from chibi_fn.images.text import angle_text, frequency_text
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.model.registry import UnknownPiece

POOR_FIT = 1.5
BRIGHT_EDGE = 0.1
"""Of the peak, both blurred by the beam."""
STRAINED_GAINS, STRAINED_FLUX_SCALE = 2.0, 4.0
"""In widths of their priors: a station's root mean square, and a band's one value."""
OUTLYING_FIT = 2.0
"""A station's reduced χ², both in itself and over that of the other baselines."""
BETTER_REGISTER = 1.2
"""The factor by which a shift must raise the correlation of two bands."""
_FEWEST_ROWS = 10
_SIDES = {"west": np.s_[:, 0], "east": np.s_[:, -1], "south": np.s_[0], "north": np.s_[-1]}


def findings(monitor: Monitor, chi2: Sequence[float]) -> list[str]:
    run, model = monitor.run, monitor.run.model
    causes = [*_edges(monitor, max(chi2))] if model.has_fields else []
    if model.gains:
        causes += _strained_gains(monitor, model.gains)
    causes += _strained_flux_scales(monitor)
    # A user's own piece is not there when another process reads the run.
    with suppress(UnknownPiece):
        causes += lost_weight(run, model.noise) if model.noise else _outlying_fit(run)
        causes += [*_misregistered(run), *beyond_field(run)]
    found = [*_poor_fits(run, chi2, bool(causes)), *causes]
    with suppress(UnknownPiece):
        found += instrument_warnings(run)
    return found


def _poor_fits(run: Draws, chi2: Sequence[float], has_cause: bool) -> Iterator[str]:
    pairs = zip(run.frequencies, chi2, strict=True)
    poor = [f"{frequency_text(f)} (reduced χ² {each:.3g})" for f, each in pairs if each > POOR_FIT]
    if not (poor := poor or excess_noise(run)):
        return
    step = "Try a wider --fov or more --pixels"
    if not run.is_free("noise_floor"):
        step += "; if the errors are understated, raise --noise"
    if run.model.is_calibrated:
        step = "If the data are not self-calibrated, leave out --no-gains. " + step
    hint = "The next warning may say why. " * has_cause
    yield f"the fit is poor at {listed(poor)}. {hint}{step}"


def _edges(monitor: Monitor, chi2: float) -> Iterator[str]:
    """The floor lights every edge alike, so faint emission must stand above the others."""
    mean, deviation = (each.mean(axis=0) for each in monitor.recent)
    rim = np.median(np.concatenate([mean[edge] for edge in _SIDES.values()]))
    # Understated errors are fitted with specks, which are no detection.
    error = math.sqrt(max(chi2, 1)) * np.maximum(deviation, monitor.run.rows.point_noise)
    is_detected = mean > 5 * np.maximum(error, rim)
    is_lit = is_detected | (mean > BRIGHT_EDGE * mean.max())
    if sides := [side for side, edge in _SIDES.items() if is_lit[edge].any()]:
        grid, share = monitor.run.grid, max(mean[_SIDES[n]].max() for n in sides) / mean.max()
        wider = ",".join(angle_text(1.5 * n) for n in (grid.nx * grid.dx, grid.ny * grid.dy))
        yield (
            f"emission reaches the {listed(sides)} edge of the field, at {100 * share:.2g}% of "
            f"the peak. Image again with --fov {wider} --centre "
            f"{angle_text(grid.x0)},{angle_text(grid.y0)}"
        )


def _strained_gains(monitor: Monitor, gains: StationGains) -> Iterator[str]:
    sites = gain_sites(monitor.run.rows)
    logs = np.log(monitor.groups["gain amplitudes"].draws).mean(axis=(0, 1))
    for name in gains.station_priors if gains.fitted else np.unique(sites.station).tolist():
        own, prior = (
            logs[sites.station == name],
            gains.deviations([name])[0],
        )
        spread = math.sqrt(np.mean(own**2))
        if spread > prior * max(STRAINED_GAINS, 4 / math.sqrt(len(own))):
            yield (
                f"station {name} is an outlier: its gains are typically off by a factor of "
                f"{math.exp(spread):.3g}, far beyond their prior. Image again with --gain-prior "
                f"{name}={min(2 * spread, 5):.1g}"
            )


def _strained_flux_scales(monitor: Monitor) -> Iterator[str]:
    run, scale = monitor.run, monitor.run.model.find(FluxScale)
    if not (scale and (error := scale.error)):
        return
    logs = np.log(monitor.scalars["flux_scale"]).mean(axis=(0, 1))
    worst = int(np.abs(logs).argmax())
    if abs(logs[worst]) > STRAINED_FLUX_SCALE * error:
        yield (
            f"the data at {frequency_text(run.frequencies[worst])} are {math.exp(logs[worst]):.2f} "
            "times what the spectrum gives, far beyond the flux error. If the spectrum is curved, "
            "raise --order; if the calibration is off, raise --flux-error"
        )


def _outlying_fit(run: Draws) -> Iterator[str]:
    """Only the worst station, since its baselines raise the χ² of all the others."""
    model = run.model
    if model.closures or not all(band.has_stations for band in run.observed[0]):
        return
    sites, chi2 = gain_sites(run.rows), np.abs(last_residuals(run)) ** 2 / 2
    ratios = {}
    for name in np.unique(sites.station).tolist():
        own = (sites.station == name)[sites.of_row].any(axis=0)
        if min(own.sum(), (~own).sum()) >= _FEWEST_ROWS:
            ratios[name] = (
                chi2[own].mean() / max(chi2[~own].mean(), 1),
                chi2[own].mean(),
                chi2[~own].mean(),
            )
    name = max(ratios, key=ratios.__getitem__, default=None)
    if name is not None and ratios[name][0] > OUTLYING_FIT:
        yield (
            f"station {name} is an outlier: its baselines have reduced χ² {ratios[name][1]:.3g}, "
            f"and the others {ratios[name][2]:.2g}. Image again with --exclude-stations {name}"
        )


def _misregistered(run: Draws) -> Iterator[str]:
    model = run.model
    transfer = model.find(PhaseTransfer)
    if model.is_calibrated or transfer or not (model.has_fields and model.maps):
        return
    shifts = {chain: _band_shift(run, chain) for chain in range(run.chains)}
    if found := {chain: shift for chain, shift in shifts.items() if shift is not None}:
        low, high = (frequency_text(run.frequencies[n]) for n in (0, -1))
        yield (
            f"the bands are out of register in {chains_text(list(found))}: the source at {high} "
            f"lies {offset_text(*next(iter(found.values())))} of that at {low}, which makes a "
            "false dipole in α. Unless so large a shift is real, image again with another --seed"
        )


def _band_shift(run: Draws, chain: int) -> tuple[float, float] | None:
    """From the lowest band to the highest in the last draw, if it lines them up much better."""
    sky, coarse = run.sky(chain, run.draws_done - 1), run.observed[0][0].beam
    x, y = (lattice(axis, coarse / 2) for axis in (run.grid.x, run.grid.y))
    low, high = (
        blurred(sky.intensity(run.frequencies[n]), run.grid, x[None], y[None], coarse)[0]
        for n in (0, -1)
    )
    east, north = (np.arange(1 - len(axis), len(axis)) * (axis[1] - axis[0]) for axis in (x, y))
    match = correlate(high, low, method="fft") * (np.hypot(east, north[:, None]) < 4 * coarse)
    row, column = np.unravel_index(match.argmax(), match.shape)
    is_better = match.max() > BETTER_REGISTER * match[len(y) - 1, len(x) - 1]
    return (float(east[column]), float(north[row])) if is_better else None
