"""Format 1 kept a model as one flat table of settings. This reads it as pieces."""

from collections.abc import Callable, Mapping
from typing import Any

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import Grid
from chibi_fn.model.composition import Model
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.model.likelihood import GaussianNoise, Likelihood
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.model.likelihood.measured_flux import MeasuredFlux
from chibi_fn.model.likelihood.pin import Pin
from chibi_fn.model.parameters import Block
from chibi_fn.model.piece import Call
from chibi_fn.model.sky import Sky
from chibi_fn.model.sky.fields import Gmrf
from chibi_fn.model.sky.large_scale import LargeScale
from chibi_fn.model.sky.laws import Law
from chibi_fn.model.sky.mean_image import GaussianMean, MeanImage
from chibi_fn.model.sky.raster import Raster
from chibi_fn.model.sky.spectrum import Polynomial, SpectralMap, Spectrum
from chibi_fn.model.sky.template import IMAGE, TemplateMean, TemplateParameter

RECORDS = {
    "chibi_fn.inference.chain.ChainState": "chain",
    "chibi_fn.sampling.adaptation.Tuner": "tuner",
    "chibi_fn.inference.geometry.Geometry": "geometry",
    "chibi_fn.inference.parametric.Parametric": "parametric",
    "chibi_fn.inference.chart.Chart": "chart",
    "chibi_fn.inference.colouring.Colouring": "waves",
    "chibi_fn.inference.warp.Warp": "warp",
    "chibi_fn.inference.frame.Template": "matcher",
    "chibi_fn.inference.compression.Patterns": "patterns",
    "chibi_fn.sampling.metric.Diagonal": "diagonal",
    "chibi_fn.sampling.metric.LowRank": "low rank",
}
"""What its checkpoints call each record. Their fields are in today's order."""


def model_of(spec: Mapping[str, Any], fetch: Callable[[str], HostArray]) -> Model:
    sky: Sky = _raster(spec, fetch)
    if fwhm := spec["large_scale_fwhm"]:
        index_prior = float(spec["order"] > 0)
        sky += LargeScale(fwhm, spec["large_scale_flux"], spec["reference_frequency"], index_prior)
    instrument: list[Instrument] = [FluxScale(spec["flux_error"])]
    if spec["gains"] and not spec["closures"]:
        transfer = PhaseTransfer(spec["delay_step"], spec["phase_drift"])
        priors = spec["gain_prior"], spec["station_gain_priors"], spec["gain_timescale"]
        instrument.append(StationGains(*priors, transfer if spec["phase_transfer"] else None))
    likelihood: list[Likelihood] = [Closures() if spec["closures"] else GaussianNoise()]
    likelihood += [MeasuredFlux(spec["total_flux"])] if spec["total_flux"] else []
    likelihood += [Pin(*spec["pin"])] if spec["pin"] else []
    return Model(
        sky, instrument, likelihood, {n: Call(**each) for n, each in spec["priors"].items()}
    )


def _raster(spec: Mapping[str, Any], fetch: Callable[[str], HostArray]) -> Raster:
    mean: MeanImage = GaussianMean(spec["mean_fwhm"])
    if components := [Call(**each) for each in spec["template"]]:
        pixels = fetch("mean_image") if IMAGE in (each.name for each in components) else None
        parameters = [TemplateParameter(**each) for each in spec["template_parameters"]]
        mean = TemplateMean(components, parameters, pixels)
    spectrum: Spectrum = Polynomial(spec["order"])
    if spec["law"]:
        maps = [SpectralMap(**each) for each in spec["law_maps"]]
        spectrum = Law(Call(**spec["law"]), spec["reference_frequency"], maps)
    return Raster(
        Grid(**spec["grid"]),
        spec["reference_frequency"],
        spec["flux"],
        mean,
        spectrum,
        Gmrf() if spec["raster"] else None,
        *(spec[name] for name in ("flux_prior", "spectral_offset_prior", "spectral_scale_prior")),
        *(spec[name] for name in ("pixel_shape", "centring", "start_sky")),
    )


def blocks_of(model: Model, bands: int) -> list[Block]:
    """A position had the raster's scalars, the flux scales, the template's, and then the rest."""
    # Of the data, the table depends only on the number of bands.
    rows = Visibilities.of([Observation.from_arrays([1.0], [1.0], [1.0], 1.0, 1e9)] * bands)
    pieces = model.raster, model.instrument[0], model.raster.mean
    first = [each.name for piece in pieces for each in piece.scalars(rows)]
    return sorted(model.blocks(rows), key=lambda each: [*first, each.name].index(each.name))
