"""From a source and an array to UVFITS files."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.io import units
from chibi_fn.io.fits.maps import facts_of, write_image
from chibi_fn.io.fits_image import Orientation
from chibi_fn.io.units import Quantity
from chibi_fn.io.uvfits import read_uvfits, write_uvfits
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.planning import true_sky
from chibi_fn.planning.array_plan import ArrayPlan, planned_bands
from chibi_fn.planning.true_sky import ImageSource, TemplateSource
from chibi_fn.simulate import observe, shared_phases

Copied: TypeAlias = str | PathLike[str] | Observation


class SimulatedBand(NamedTuple):
    observation: Observation
    truth: SkyImage


def simulate_observations(
    source: TemplateSource | ImageSource | Sequence[ImageSource],
    coverage: ArrayPlan | Copied | Sequence[Copied],
    *,
    flux: Quantity = None,
    spectral_maps: Sequence[Any] = (),
    ref_freq: Quantity = None,
    orientation: Orientation = None,
    pixel_shape: str | None = None,
    gain_amplitude: float = 0.0,
    gain_phase: Quantity = None,
    gain_interval: Quantity = None,
    gain_timescale: Quantity = None,
    delay_step: Quantity = None,
    phase_drift: Quantity = None,
    noise: bool = True,
    threshold: float = 0.0,
    coherence: Quantity = None,
    seed: int = 0,
) -> list[SimulatedBand]:
    """Observe a source with a planned array, or with the rows and σ of files or observations.

    One image or template holds `flux` at `ref_freq` (by default its own frequency, else the
    lowest band's), and `spectral_maps` are its α, then its curvature, and so on. Several images
    are one per band. `gain_phase` is an angle or "uniform". `delay_step` and `phase_drift` are
    those of `simulate.shared_phases`. `simulate.observe` does the rest.
    """
    if gain_timescale is not None and not gain_amplitude:
        raise ChibiError("a gain timescale needs a gain amplitude to correlate")
    settings: dict[str, Any] = {
        "gain_amplitude": gain_amplitude,
        "gain_phase": _phase_scatter(gain_phase),
        "gain_interval": _seconds(gain_interval, "the gain interval"),
        "gain_timescale": _seconds(gain_timescale, "the gain timescale"),
        "coherence": _seconds(coherence, "the coherence time"),
        "pixel_shape": pixel_shape or "point",
        **{"noise": noise, "threshold": threshold, "seed": seed},
    }
    files = [] if isinstance(source, TemplateSource) else _listed(source, "image")
    images = [true_sky.loaded(each, orientation) for each in files]
    bands = _bands(coverage, images)
    if isinstance(source, TemplateSource):
        longest = max(band.baseline_length.max() for band in bands)
        images = [true_sky.template_image(source, longest)]
    frequencies = [band.band_frequency for band in bands]
    truths = _truths(images, frequencies, flux, spectral_maps, ref_freq, orientation)
    if pixel_shape is None:
        _require_unresolved_pixels(bands, truths)
    phases = _shared_phases(bands, seed, delay_step, phase_drift, settings["gain_interval"])
    return [
        SimulatedBand(observe(band, truth.pixels, truth.grid, added_phases=own, **settings), truth)
        for band, truth, own in zip(bands, truths, phases, strict=True)
    ]


def _shared_phases(
    bands: list[Observation], seed: int, step: Quantity, drift: Quantity, interval: float | None
) -> Sequence[HostArray | None]:
    if step is None:
        if drift is not None:
            raise ChibiError("a phase drift needs a delay step, such as 180deg")
        return [None] * len(bands)
    step = units.angle(step, "the delay step")
    drift = PhaseTransfer.phase_drift if drift is None else units.angle(drift, "the phase drift")
    return shared_phases(bands, seed, delay_step=step, drift=drift, interval=interval)


def _listed(given: Any, noun: str) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items:
        raise ChibiError(f"a simulation needs at least one {noun}")
    return items


def _seconds(value: Quantity, name: str) -> float | None:
    return None if value is None else units.duration(value, name)


def _phase_scatter(value: Quantity) -> float:
    if isinstance(value, str) and value.strip().lower() == "uniform":
        return math.inf
    try:
        return 0.0 if value is None else units.angle(value, "the gain phase")
    except ChibiError as error:
        raise ChibiError(f"the gain phase is uniform or such as 30deg, not {value!r}") from error


def _bands(coverage: Any, images: list[SkyImage]) -> list[Observation]:
    if isinstance(coverage, ArrayPlan):
        return planned_bands(coverage, images)
    return [
        band
        for each in _listed(coverage, "band")
        for band in ([each] if isinstance(each, Observation) else read_uvfits(each))
    ]


def _truths(
    images: list[SkyImage],
    frequencies: list[float],
    flux: Quantity,
    spectral_maps: Sequence[Any],
    ref_freq: Quantity,
    orientation: Orientation,
) -> list[SkyImage]:
    if len(images) > 1:
        if flux is not None or ref_freq is not None or len(spectral_maps):
            raise ChibiError("a flux, reference frequency or spectral map needs a single image")
        in_jansky = [true_sky.with_flux(image, None) for image in images]
        return true_sky.matched_to_bands(in_jansky, frequencies)
    image = true_sky.with_flux(images[0], flux)
    maps = [true_sky.spectral_map(each, image.grid, orientation) for each in spectral_maps]
    reference = image.frequency or min(frequencies)
    if ref_freq is not None:
        reference = units.frequency(ref_freq, "the reference frequency")
    return true_sky.at_frequencies(image, maps, reference, frequencies)


def _require_unresolved_pixels(bands: list[Observation], truths: list[SkyImage]) -> None:
    """Past half a cycle per pixel, an array sees the raster and not the source."""
    for band, truth in zip(bands, truths, strict=True):
        cycles = np.maximum(np.abs(band.u) * truth.grid.dx, np.abs(band.v) * truth.grid.dy).max()
        if cycles > 0.5:
            raise ChibiError(
                f"the image's pixels are {2 * cycles:.2f} times too coarse for the baselines at "
                f"{band.band_frequency / 1e9:.4g} GHz: use finer ones, or say what they are with "
                "--pixel-shape (bspline for a smooth source, point for components)"
            )


def save_simulation(
    bands: Sequence[SimulatedBand], out: str | PathLike[str], *, truth: bool = False
) -> list[Path]:
    """Write a UVFITS file per band, and with `truth` a FITS image too: all of them, or none.

    With several bands, `sim.uvfits` becomes `sim_8.1GHz.uvfits` and so on. Nothing is replaced.
    """
    data = _band_paths(Path(out).expanduser(), [band.observation for band in bands])
    images = [path.with_name(f"{path.stem}_truth.fits") for path in data] if truth else []
    for path in data + images:
        if path.exists() or path.is_symlink():
            raise ChibiError(f"{path} exists: remove it or choose another name")
    with ExitStack() as undo:
        for path, band in zip(data, bands, strict=True):
            write_uvfits(path, band.observation)
            undo.callback(path.unlink)
        for path, (rows, sky) in zip(images, bands, strict=False):
            undo.callback(path.unlink, missing_ok=True)
            write_image(path, sky.pixels, sky.grid, frequency=sky.frequency, **facts_of([rows]))
        undo.pop_all()
    return data + images


def _band_paths(out: Path, bands: list[Observation]) -> list[Path]:
    if out.is_dir():
        raise ChibiError(f"{out} is a folder: name a file, such as {out / 'sim.uvfits'}")
    if not out.parent.is_dir():
        raise ChibiError(f"the folder {out.parent} does not exist")
    if len(bands) == 1:
        return [out]
    labels = [f"{band.band_frequency / 1e9:.5g}GHz" for band in bands]
    if len(set(labels)) < len(labels):
        labels = [f"{number}_{label}" for number, label in enumerate(labels, 1)]
    return [out.with_name(f"{out.stem}_{label}{out.suffix or '.uvfits'}") for label in labels]
