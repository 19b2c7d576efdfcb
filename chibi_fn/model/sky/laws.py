"""Physical spectral laws. Each is written in logarithms, since single precision would overflow."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import clamp
from chibi_fn.errors import ChibiError
from chibi_fn.model.piece import Call
from chibi_fn.model.priors import without_slopes
from chibi_fn.model.registry import Factory, Registry, UnknownPiece, require_positive
from chibi_fn.model.sky.spectrum import Polynomial, SpectralMap, Spectrum

MAX_LAW_MAPS = 25
KELVIN_PER_HERTZ = 4.799243073e-11
"""h/k"""
LIGHT_SPEED = 299_792.458
"""km/s"""
_LOWEST_FREQUENCY = 1e5
_LOG_DEPTHS = (-20.0, 3.5)
"""Beyond these, 1 − e^−τ is τ or 1 to rounding."""


def _log_opacity(log_depth: Array) -> Array:
    """ln(1 − e^−τ)"""
    xp, within = namespace(log_depth), clamp(log_depth, *_LOG_DEPTHS)
    return xp.log(-xp.expm1(-xp.exp(within))) + xp.minimum(log_depth - within, 0.0)


def _require_frequencies(*values: float) -> None:
    if min(values) < _LOWEST_FREQUENCY:
        raise ValueError(f"a frequency needs its unit, as in {min(values):g}GHz")


class SelfAbsorbed:
    """A uniform synchrotron slab: I ∝ ν^thick (1 − e^−τ), with τ = (ν/ν_t)^(thin − thick)."""

    def __init__(
        self, reference: float, turnover: float | None = None, thick_index: float = 2.5
    ) -> None:
        turnover = reference if turnover is None else turnover
        require_positive(turnover=turnover, thick_index=thick_index)
        _require_frequencies(turnover)
        self._log_reference, self._thick = math.log(reference / 1e9), thick_index
        self.maps = (
            SpectralMap("turnover_ghz", turnover / 1e9, 1.0, 0.5, True, "GHz", "Turnover ν(τ=1)"),
            SpectralMap("thin_index", -0.7, 0.5, 0.3, label="Optically thin index α"),
        )

    def __call__(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        log_turnover, thin = maps
        above, steepness = log_frequency + self._log_reference - log_turnover, thin - self._thick
        return self._thick * log_frequency + _log_opacity(steepness * above)


class ModifiedBlackBody:
    """Optically thin dust: I ∝ ν^β B(ν, T), with T in the observer's frame."""

    def __init__(self, reference: float, temperature: float = 30.0) -> None:
        self._log_reference = math.log(KELVIN_PER_HERTZ * reference)
        self.maps = (
            SpectralMap("temperature_k", temperature, 0.7, 0.5, True, "K", "Temperature T"),
            SpectralMap("emissivity_index", 1.5, 0.7, 0.5, label="Emissivity index β"),
        )

    def __call__(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        log_temperature, emissivity = maps
        log_energy = log_frequency + self._log_reference - log_temperature
        # With x = hν/kT, ln(e^x − 1) = x + ln(1 − e^−x).
        energy = namespace(log_energy).exp(log_energy)
        return (3 + emissivity) * log_frequency - energy - _log_opacity(log_energy)


class GaussianLines:
    """I ∝ ν^α [1 + Σ contrast × exp(−4 ln 2 (v − velocity)²/fwhm²)], with v = c ln(ν_line/ν)."""

    def __init__(
        self, reference: float, *lines: float, fwhm: float | None = None, contrast: float = 1.0
    ) -> None:
        if not lines or fwhm is None:
            raise ValueError("give frequencies and a width, as in lines:230.538GHz,fwhm=5km/s")
        require_positive(fwhm=fwhm, **{f"line {n}": line for n, line in enumerate(lines, start=1)})
        _require_frequencies(*lines)
        self._log_lines = [math.log(line / reference) for line in lines]
        own = (_line_maps(n, fwhm, contrast) for n in range(1, len(lines) + 1))
        self.maps = (*Polynomial(1).maps, *(each for maps in own for each in maps))

    def __call__(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        xp, total = namespace(maps[0]), 1.0
        for n, log_line in enumerate(self._log_lines):
            log_contrast, velocity, log_fwhm = maps[1 + 3 * n : 4 + 3 * n]
            sharpness = math.sqrt(8 * math.log(2)) * xp.exp(-log_fwhm)
            away = (LIGHT_SPEED * (log_line - log_frequency) - velocity) * sharpness
            # The floor keeps out subnormal numbers, which are slow.
            total = total + xp.exp(xp.maximum(log_contrast - 0.5 * away * away, -50.0))
        return maps[0] * log_frequency + xp.log(total)


def _line_maps(number: int, fwhm: float, contrast: float) -> tuple[SpectralMap, ...]:
    name, label = f"line{number}", f"Line {number}"
    return (
        SpectralMap(f"{name}_contrast", contrast, 1.5, 1.0, True, label=f"{label} contrast"),
        SpectralMap(f"{name}_velocity_kms", 0.0, fwhm, fwhm, False, "km/s", f"{label} velocity"),
        SpectralMap(f"{name}_fwhm_kms", fwhm, 0.5, 0.3, True, "km/s", f"{label} FWHM"),
    )


LAWS = Registry(
    "law",
    {
        "self-absorbed": SelfAbsorbed,
        "modified-black-body": ModifiedBlackBody,
        "lines": GaussianLines,
    },
)


def register_law(name: str, factory: Factory) -> None:
    """Make a spectral law of your own available to `image` as `law=name`.

    `factory(reference_frequency, *arguments, **keywords)` gives an object with a list of `maps`.
    Called on those and ln(ν/ν₀), it gives ln I up to a constant in each pixel.
    """
    LAWS.register(name, factory)


class Law(Spectrum):
    """A built-in or registered law, less its value at the reference frequency. See `named_law`."""

    call: Call
    reference_frequency: float
    known_maps: Sequence[SpectralMap]
    """Kept, so that a run can be read where its law is not registered."""

    @property
    def maps(self) -> Sequence[SpectralMap]:
        return self.known_maps

    @cached_property
    def formula(self) -> Any:
        law = LAWS.make(self.call, self.reference_frequency)
        ours, theirs = ([(m.name, m.logarithmic) for m in each.maps] for each in (self, law))
        if ours != theirs:
            raise UnknownPiece(
                f"the maps of the registered law {self.call.name} are not this run's"
            )
        return law

    def evaluated(self, maps: Sequence[Array], log_frequency: Array) -> Any:
        return self.formula(list(maps), namespace(maps[0]).asarray(log_frequency))

    def log_ratio(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        with_reference = np.concat((log_frequency, 0 * log_frequency[:1]))
        value = without_slopes(self.evaluated(maps, with_reference))
        return value[..., :-1, :] - value[..., -1:, :]


def named_law(name: str, reference_frequency: float, *arguments: Any, **keywords: Any) -> Law:
    """A raster's spectrum, as in `named_law("self-absorbed", 8e9, turnover=15e9)`."""
    call = Call(name, arguments, keywords)
    maps = tuple(LAWS.make(call, reference_frequency).maps)
    if not 0 < len(maps) <= MAX_LAW_MAPS:
        raise ChibiError(f"a law has 1 to {MAX_LAW_MAPS} maps, not {len(maps)}")
    return Law(call, reference_frequency, maps)
