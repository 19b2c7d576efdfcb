"""Station gains, and the coordinates in which they are sampled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products
from chibi_fn.backend.primitives import polar
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.instrument.gain_layout import (
    amplitude_shear,
    amplitude_whitener,
    gain_sites,
    phase_shear,
)
from chibi_fn.model.instrument.gain_widths import GainWidths, WidthDensity
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer, StepDensity
from chibi_fn.model.likelihood.fitted_noise import FittedNoise
from chibi_fn.model.parameters import Block, Scalar
from chibi_fn.model.piece import Values

PHASE_CONCENTRATION = 1 / math.pi**2
"""Of the von Mises prior on each gain phase (CHIBI eq. 21)."""


class StationGains(Instrument):
    """g₁ conj(g₂) V, with a gain g = A exp(iφ) for each gain set, segment and station."""

    prior: float = 0.2
    """Deviation of ln A."""
    station_priors: Mapping[str, float] = field(default_factory=dict)
    timescale: float = 0.0
    """Seconds over which a station's ln A keeps a correlation of 1/e. Zero for none."""
    transfer: PhaseTransfer | None = None
    fitted: GainWidths | None = None
    """In place of `prior`, for the stations that have no prior of their own."""

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        return self.fitted.declared(rows.stations, self.station_priors) if self.fitted else ()

    def stored(self) -> Sequence[Block]:
        return [Block("gain_amplitude", ("gain",)), Block("gain_phase", ("gain",), "rad")]

    def __call__(self, values: Values, rows: Visibilities, visibility: Array) -> Array:
        xp = namespace(visibility)
        gains = values["gain_amplitude"] * xp.exp(1j * values["gain_phase"])
        first, second = (xp.take(gains, each, axis=-1) for each in gain_sites(rows).of_row)
        return first * xp.conj(second) * visibility

    def deviations(self, stations: Sequence[str] | HostArray) -> HostArray:
        """Of each one's ln A, or a first guess of those that are fitted."""
        if self.fitted:
            return self.fitted.first_guess(stations, self.station_priors)
        return np.array([self.station_priors.get(name, self.prior) for name in stations])

    def coordinates(
        self, rows: Visibilities, noise: FittedNoise | None = None
    ) -> "GainCoordinates":
        return rows.planned(
            (self, noise is None), lambda: GainCoordinates(self, rows, noise), uses_sigma=True
        )


class FittedGains(NamedTuple):
    values: Values
    residual: Array
    power: Array
    """As those of `Prediction`."""
    log_prior: Array
    tension: Array
    """What the prior holds, in units of its width."""


class GainCoordinates:
    """The sampler moves the gains' departure from an estimate of the best gains for the image.

    That is a shear, so the posterior is unchanged, but image and gains become nearly independent.
    Where the noise or the widths are fitted, the departure is in units that follow them.
    """

    def __init__(self, gains: StationGains, rows: Visibilities, noise: FittedNoise | None) -> None:
        sites, snr = gain_sites(rows), np.abs(rows.visibility) / rows.sigma
        whitener = amplitude_whitener(sites, gains.deviations(sites.station), gains.timescale)
        links = gains.transfer.links(rows) if gains.transfer else None
        amplitudes = amplitude_shear(sites, snr, whitener)
        linking = (links.precision(), links.drift_times) if links else ()
        phases = phase_shear(sites, snr, rows.strength, *linking)
        # The mismatch comes as a log ratio of powers, and as the model's phase less the data's.
        estimate = scipy.sparse.block_diag([0.5 * amplitudes.estimate, -phases.estimate])
        spread = scipy.sparse.block_diag([amplitudes.spread, phases.spread])
        total, difference = sites.incidence()
        unknowns = scipy.sparse.eye_array(phases.spread.shape[0], format="csr")
        phase, drift = unknowns[: len(sites.time)], unknowns[len(sites.time) :]
        terms = [[total, None], [None, difference @ phase], [None, phase]]
        terms += [[whitener, None], [None, drift], *([[None, links.changes]] if links else [])]

        self.size: int = spread.shape[1]
        self._sites, self._snr, self._log_power = len(sites.time), snr, np.log1p(snr**2)
        self._white = self._sites + drift.shape[0]
        self._steps = StepDensity(links) if links else None
        self._to_data_frame = np.exp(-1j * np.angle(rows.visibility)) / rows.sigma
        """Turns a visibility so that the observed one is real, and divides it by σ."""
        self._to_gains = Sparse(scipy.sparse.hstack([estimate, spread]))
        self._to_terms = Sparse(scipy.sparse.block_array(terms))
        """To each visibility's ln A, then its φ, each site's φ, and the priors' inputs."""
        self._widths, self._units = None, None
        if gains.fitted:
            self._widths = WidthDensity(sites, rows, whitener, gains.deviations(rows.stations))
        if gains.fitted or noise:
            effects = scipy.sparse.csr_array(self._to_terms.matrix @ spread).power(2)
            of_rows = (effects[: len(snr)] + effects[len(snr) : 2 * len(snr)]).T * snr**2
            of_prior = effects[2 * len(snr) + self._sites :][: self._sites].T
            self._units = _Units(rows, of_rows, noise, of_prior, self._widths)

    def __call__(self, values: Values, visibility: Array, coordinates: Array) -> FittedGains:
        """For the `visibility` that the gains multiply."""
        xp, count, sites = namespace(visibility), visibility.shape[-1], self._sites
        size, angle = polar(visibility * self._to_data_frame)
        mismatch = self._log_power - xp.log(1 + size * size)
        precision = self._units(values) if self._units else None
        coordinates = coordinates if precision is None else coordinates / xp.sqrt(precision)
        logs = self._to_gains(xp.concat((mismatch, angle, coordinates), axis=-1))
        terms, start = self._to_terms(logs), 2 * count + sites
        amplitude, phase = size * xp.exp(terms[..., :count]), angle + terms[..., count : 2 * count]
        # In the data's frame the residual needs no complex exponential, which is slow.
        parts = amplitude * xp.cos(phase) - self._snr, amplitude * xp.sin(phase)
        own_phase, white = terms[..., 2 * count : start], terms[..., start : start + self._white]
        log_prior = PHASE_CONCENTRATION * xp.sum(xp.cos(own_phase), axis=-1)
        if precision is not None:
            log_prior = log_prior - 0.5 * xp.sum(xp.log(precision), axis=-1)
        if self._widths:
            scatter, drift = white[..., :sites], white[..., sites:]
            log_prior = log_prior + self._widths(values, scatter)
            if self._white > sites:
                log_prior = log_prior - 0.5 * sum_of_products(drift, drift)
            white = xp.concat((self._widths.tension(values, scatter), drift), axis=-1)
        else:
            log_prior = log_prior - 0.5 * sum_of_products(white, white)
        if self._steps:
            changes = terms[..., start + self._white :]
            log_prior = log_prior + self._steps(changes)
            white = xp.concat((white, self._steps.tension(changes)), axis=-1)
        wrapped = xp.atan2(xp.sin(own_phase), xp.cos(own_phase))
        gains = {"gain_amplitude": xp.exp(logs[..., :sites]), "gain_phase": wrapped}
        return FittedGains(gains, xp.concat(parts, axis=-1), amplitude**2, log_prior, white)


class _Units:
    """Each coordinate's precision, which is one for the first guess of the noise and the widths.

    Without this, a small floor or width would squeeze the gains into a funnel.
    """

    def __init__(
        self,
        rows: Visibilities,
        of_rows: Any,
        noise: FittedNoise | None,
        of_prior: Any,
        widths: WidthDensity | None,
    ) -> None:
        """`of_rows[coordinates, rows]` and `of_prior[coordinates, sites]` are shares of it."""
        self._of_data = np.maximum(of_rows.sum(axis=1), 1e-12)
        mixing = scipy.sparse.diags_array(1 / self._of_data) @ of_rows
        self._growth, self._widths = noise.growth(rows, mixing) if noise else None, widths
        self._of_stations = Sparse(of_prior @ widths.members.T) if widths else None
        followed = self._of_data * bool(noise) + of_prior.sum(axis=1) * bool(widths)
        self._rest = np.maximum(1 - followed, 1e-6)

    def __call__(self, values: Values) -> Array:
        total = self._rest
        if self._growth:
            total = self._of_data / (self._growth(values) + 1e-6) + total
        if self._widths and self._of_stations:
            total = self._of_stations(self._widths.tightness(values)) + total
        return total
