"""The fit: components are added, fluxes and gains are solved, and added noise falls to match."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.inference.trial.calibration import Linearised, Track
from chibi_fn.inference.trial.components import Box, Components
from chibi_fn.inference.trial.fluxes import Normal
from chibi_fn.inference.trial.search import neighbours, peaks, stand_ins
from chibi_fn.inference.trial.wild import LOST, inflation

FINEST = 8
"""Lattice points to a beam."""
SMOOTH = 1.8
"""The FWHM in pixels from which a grid can draw a Gaussian anywhere."""
GAIN_PRIOR = 0.2
FEW_CLOSURES = 0.36
"""The share of the data that gains take up with about five stations."""
_STRONG = 5.0


@dataclass(frozen=True)
class TrialFit:
    track: Track
    sky: Components
    gains: HostArray
    prior: HostArray
    """Each station's deviation of ln A. All zero without gains."""
    box: Box
    """In which the components lie, out to half their peak."""
    inflation: HostArray
    """A further factor on each row's σ, which is 1 unless the row is wild."""
    noise: float = 0.3
    """The fraction of each amplitude that is added to σ."""
    scale: float = 1.0
    """The factor on σ."""
    scale_limits: tuple[float, float] = (1.0, np.inf)
    damping: float = 0.1
    least_gain: float = 6.0
    """The χ² that a component must save."""
    pitch: float = 0.0
    """Of the pixels on which the narrowest components must lie, if any."""
    narrowest: float = 0.0
    """The least FWHM of a component."""

    @cached_property
    def sigma(self) -> HostArray:
        band = self.track.band
        sigma = np.hypot(self.scale * band.sigma, self.noise * np.abs(band.visibility))
        return np.asarray(sigma * self.inflation)

    @property
    def is_trusted(self) -> HostArray:
        return self.inflation < LOST

    @property
    def left(self) -> HostArray:
        """The data less the model, in Jy."""
        return np.asarray(
            self.track.band.visibility - self.track.row_gains(self.gains) * self.model
        )

    @cached_property
    def model(self) -> HostArray:
        return self.sky.visibility(self.track.band.u, self.track.band.v)

    @cached_property
    def linear(self) -> Linearised:
        return Linearised.of(self.track, self.model, self.gains, self.sigma, self.prior)

    @property
    def chi2(self) -> float:
        return float(np.sum(self.linear.residual**2))

    @property
    def log_places(self) -> float:
        """Among more places to choose from, a component fits more of the noise."""
        return math.log(max(math.prod(self.box.sides) / self.track.beam**2, 1))

    @property
    def numbers(self) -> int:
        """How many real numbers the trusted rows hold."""
        return 2 * int(self.is_trusted.sum())

    @property
    def has_few_closures(self) -> bool:
        """If so, ghosts fit about as well as the source."""
        return bool(self.linear.leverage.sum() > FEW_CLOSURES * self.numbers * self.track.distinct)

    @property
    def fitted(self) -> float:
        """How many of the data's numbers the sky and the gains take up."""
        each = max(2.0, self.log_places / 2)
        taken = float(self.linear.leverage.sum()) + each * len(self.sky.x)
        return min(taken, 0.9 * self.numbers)

    @property
    def freedom(self) -> float:
        return self.numbers - self.fitted

    @property
    def misfit(self) -> float:
        """χ² per degree of freedom."""
        return self.chi2 / self.freedom

    @property
    def cost(self) -> float:
        prior = -np.sum(self.linear.pull * self.gains)
        return self.chi2 + float(prior) + self.least_gain * len(self.sky.x)

    @property
    def sky_residual(self) -> tuple[HostArray, HostArray]:
        """The calibrated data less the model, and its weights."""
        row_gains = self.track.row_gains(self.gains)
        residual = self.track.band.visibility / row_gains - self.model
        return residual, np.abs(row_gains / self.sigma) ** 2

    def allows(self, sky: Components) -> HostArray:
        is_inside = self.box.holds(sky.x, sky.y, sky.fwhm / 2) & (sky.fwhm >= self.narrowest)
        if not self.pitch:
            return is_inside
        steps = np.stack([sky.x, sky.y]) / self.pitch
        is_on_pixel = (np.abs(steps - steps.round()) < 1e-6).all(axis=0) & (sky.fwhm == 0)
        allowed: HostArray = is_inside & (is_on_pixel | (sky.fwhm >= SMOOTH * self.pitch))
        return allowed

    def but(self, **changes: object) -> "TrialFit":
        """With other gains or noise, and the same sky."""
        changed = replace(self, **changes)  # type: ignore[arg-type]
        changed.__dict__["model"] = self.model
        return changed

    def calibrated(self, steps: int = 1) -> "TrialFit":
        fit = self
        for _ in range(steps * bool(self.prior.any())):
            fit = fit.but(gains=fit.gains + fit.linear.step(fit.linear.residual))
        return fit


def refine(fit: TrialFit, rounds: int = 40, *, adapt: bool = True) -> TrialFit:
    """Improve `fit` until it settles. With `adapt`, its noise and gain priors follow."""
    idle = 0
    for _ in range(rounds):
        better = solved(fit, Components.joined(fit.sky, _candidates(fit)))
        saved = fit.cost - better.cost
        idle = 0 if saved > max(2.0, 0.01 * fit.chi2) else idle + 1
        # A Levenberg-Marquardt step, in which only the gains need damping.
        damping = fit.damping / 4 if saved > 0 else min(10 * fit.damping, 0.1)
        fit = (better if saved > 0 else fit).but(damping=damping)
        if adapt:
            fit = _with_matching_noise(reweighted(_with_fitted_priors(fit)))
        if idle == 2:
            break
    return fit


def solved(fit: TrialFit, pool: Components) -> TrialFit:
    """With the best fluxes for `pool`: the present sky, then others without flux."""
    linear = Linearised.of(fit.track, fit.model, fit.gains, fit.sigma, fit.prior, fit.damping)
    normal = Normal.of(pool, linear)
    flux = normal.solve(fit.allows(pool), fit.least_gain)
    if not flux.any():
        return fit
    step = linear.step(linear.residual - normal.columns @ ((flux - pool.flux) / normal.scale))
    sky = pool._replace(flux=flux).take(flux > 0)
    return replace(fit, sky=sky, gains=fit.gains + step).calibrated()


def confined(fit: TrialFit, box: Box, pitch: float = 0.0) -> TrialFit:
    """The nearest fit within `box`, and with a `pitch` on the lattice of such pixels."""
    narrow = fit.but(box=box, pitch=pitch)
    moved = fit.sky.take(~narrow.allows(fit.sky))
    if not len(moved.x):
        return narrow
    substitutes = stand_ins(moved, box, pitch)
    return solved(narrow, Components.joined(fit.sky, substitutes._replace(flux=0 * substitutes.x)))


def blunted(fit: TrialFit, narrowest: float) -> TrialFit:
    """The nearest fit with no component narrower than that."""
    wider = fit.sky._replace(fwhm=np.full(len(fit.sky.x), narrowest), flux=0 * fit.sky.flux)
    return solved(fit.but(narrowest=narrowest), Components.joined(fit.sky, wider))


def _candidates(fit: TrialFit) -> Components:
    band, beam, sky = fit.track.band, fit.track.beam, fit.sky
    residual, weight = fit.sky_residual
    pitch = fit.pitch or beam / FINEST
    compact = sky.take(sky.fwhm <= max(beam, sky.fwhm.min())).extent(beam / 2).within(fit.box)
    pulls = (weight * residual.conj() * 1j * np.stack([band.u, band.v])).astype(np.complex64)
    forces = (pulls @ sky.waves(band.u, band.v)).real
    found = Components.joined(
        peaks(band, residual, weight, compact, fit.narrowest, fit.pitch or beam / 4, 10),
        *(
            peaks(band, residual, weight, fit.box.padded(-each / 2), each, each / 2, 8)
            for each in fit.track.widths
        ),
        neighbours(sky, forces, np.where(sky.fwhm > 0, sky.fwhm / 4, pitch)),
    )
    return found._replace(flux=0 * found.flux).take(fit.allows(found))


def reweighted(fit: TrialFit) -> TrialFit:
    thermal = fit.scale * fit.track.band.sigma
    return fit.but(inflation=inflation(fit.track, fit.left, thermal, fit.noise))


def _with_matching_noise(fit: TrialFit) -> TrialFit:
    """Noise that follows the misfit keeps components and gains from chasing what is left.

    The added noise and the factor on σ each answer to the rows that they dominate.
    """
    band, is_trusted = fit.track.band, np.tile(fit.is_trusted, 2)
    freedom = (1 - fit.linear.leverage).clip(min=1e-3) * is_trusted
    freedom *= fit.freedom / freedom.sum()
    thermal = (fit.scale * band.sigma * fit.inflation / fit.sigma) ** 2
    # A weak row's amplitude is its noise, so a share of it would pass for any noise at all.
    is_free = fit.scale_limits[0] < fit.scale_limits[1]
    is_strong = np.abs(fit.model if is_free else band.visibility) > _STRONG * fit.scale * band.sigma
    shares = np.tile([thermal, (1 - thermal) * is_strong], 2) * is_trusted
    ratios = (shares @ fit.linear.residual**2) / (shares @ freedom + [1e-9, 0.1])
    of_scale, of_noise = np.sqrt(ratios.clip(0.1, 4))
    return fit.but(
        scale=float(np.clip(fit.scale * of_scale, *fit.scale_limits)),
        noise=float(np.clip(fit.noise * of_noise, 1e-4, 0.3)),
    )


def _with_fitted_priors(fit: TrialFit) -> TrialFit:
    if not fit.prior.any():
        return fit
    return fit.but(prior=gain_spread(fit).clip(GAIN_PRIOR, 1.0))


def gain_spread(fit: TrialFit) -> HostArray:
    """The root mean square of each station's ln A."""
    spread: HostArray = np.sqrt(
        np.sum(fit.gains[0] ** 2, axis=0) / fit.track.is_present.sum(axis=0).clip(min=1)
    )
    return spread
