"""The model of `prior_simulation`, and its draws in the form of that simulation's truth."""

import numpy as np

from chibi_fn.backend import Backend
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.posterior import build_posterior
from chibi_fn.model.sky.mean_image import GaussianMean
from chibi_fn.model.sky.raster import Raster
from scenes import prior_simulation as prior
from scenes.problems import small_model

FIRST_DAY = 57000.0
RASTER = Raster(
    Grid.square(prior.SIDE, prior.SIDE),
    prior.FREQUENCIES[0],
    prior.FLUX,
    GaussianMean(prior.MEAN_FWHM),
    flux_prior=prior.FLUX_PRIOR,
)


def posterior_of(data, noise, precision="float32", sky=RASTER, **choices):
    """With the paper's prior, but for `choices` of `small_model`."""
    names, bands = np.array(list(prior.STATIONS)), prior.coverage()
    observations = [
        Observation.from_arrays(
            *(band.u, band.v, seen, noise, frequency),
            time=FIRST_DAY + band.scan,
            station1=names[band.first],
            station2=names[band.second],
        )
        for band, seen, frequency in zip(bands, data, prior.FREQUENCIES, strict=True)
    ]
    model, segments = small_model(sky, **choices), [band.scan for band in bands]
    return build_posterior(observations, segments, model, Backend(precision=precision))


def site_places(posterior):
    """The band, scan and station of each gain."""
    sites = gain_sites(posterior.rows)
    station = np.searchsorted(list(prior.STATIONS), sites.station)
    return sites.gain_set, np.rint(sites.time - FIRST_DAY).astype(int), station


def draws_at(posterior, positions):
    """As `prior_draw` gives one."""
    stored = posterior.stored(positions)
    found = {path.partition("/")[2]: np.asarray(values, float) for path, values in stored.items()}
    for name in "gain_amplitude", "gain_phase":
        table = np.zeros((len(positions), len(prior.FREQUENCIES), prior.SCANS, len(prior.STATIONS)))
        table[:, *site_places(posterior)] = found[name]
        found[name] = table
    return found


def measured(draw, data):
    """What is ranked, for the truth or for many draws."""
    image, alpha, middle = draw["intensity"], draw["alpha"][..., 0, :, :], prior.SIDE // 2
    amplitude, phase = draw["gain_amplitude"], draw["gain_phase"]
    misfits = (
        seen - prior.model_visibilities(draw, number, band)
        for number, (band, seen) in enumerate(zip(prior.coverage(), data, strict=True))
    )
    return {
        "flux": draw["flux"],
        "σ": draw["sigma"][..., 0],
        "ρ of the image": draw["rho"][..., 0],
        "ρ of α": draw["rho"][..., 1],
        "floor": draw["floor"],
        "a pixel": image[..., middle, middle],
        "α of a pixel": alpha[..., middle, middle],
        "α of the whole": np.sum(image * 2**alpha, axis=(-2, -1)) / draw["flux"],
        "α offset": draw["alpha_offset"][..., 0],
        "flux scale": draw["flux_scale"][..., 1],
        "gain amplitude, low band": amplitude[..., 0, 0, 0],
        "gain amplitude, high band": amplitude[..., 1, 1, 4],
        "gain phase, low band": np.sin(phase[..., 0, 2, 0] - phase[..., 0, 2, 3]),
        "gain phase, high band": np.sin(phase[..., 1, 0, 1] - phase[..., 1, 0, 4]),
        # It depends on every unknown and on the data, so it shows faults that the others miss.
        "χ²": sum(np.sum(np.abs(each) ** 2, axis=-1) for each in misfits),
    }
