"""The cases of `benchmarks.recovery` for the sky's pieces.

Each truth is drawn from the prior that the run uses, and its visibilities are computed here from
the manual's formulas, without the model's code.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.recovery import Trial, empty_band, posterior_of
from chibi_fn import Grid, write_image
from chibi_fn.images.grid import UAS
from scenes.spectra import self_absorbed

FLUX_PRIOR, FLUX_ERROR, GAIN_PRIOR = 0.3, 0.05, 0.2
LONGEST = 0.3
"""In cycles per pixel of 1 µas."""


def axes(side):
    axis = np.arange(side) - (side - 1) / 2
    return axis[None, :], axis[:, None]


def gaussian(side, fwhm):
    x, y = axes(side)
    return 16.0 ** (-(x**2 + y**2) / fwhm**2)


def field(random, side, sigma):
    """A GMRF, with ρ drawn from its prior."""
    rho = -np.log(0.01) / LONGEST / random.exponential()
    line = 2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1)
    graph = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
    root = np.linalg.cholesky(np.eye(side**2) / rho**2 + graph)
    return sigma * np.linalg.solve(root.T, random.normal(size=side**2)).reshape(side, side)


def raster(random, shape, floor=None):
    """The reference image about the mean `shape`, with its flux, σ and floor from their priors."""
    floor = random.uniform() if floor is None else floor
    mean = (1 - floor) * shape / shape.sum() + floor / shape.size
    image = mean * np.exp(field(random, len(shape), abs(random.normal(0, 0.2))))
    return image / image.sum() * np.exp(random.normal(0, FLUX_PRIOR))


def observed(random, images, frequencies, *, gains=False, sigma=0.02, band=empty_band, extra=0):
    """`extra(band)` adds visibilities. Each band has an error of flux scale."""
    bands, (x, y) = [], axes(len(images[0]))
    for image, frequency in zip(images, frequencies, strict=True):
        empty = band(frequency, LONGEST / UAS * frequency / max(frequencies), sigma=sigma)
        u, v = (UAS * each[:, None, None] for each in (empty.u, empty.v))
        sky = np.sum(image * np.exp(2j * np.pi * (u * x + v * y)), axis=(1, 2))
        sky = (sky + (extra and extra(empty))) * np.exp(random.normal(0, FLUX_ERROR))
        if gains:
            scan = np.unique(empty.time, return_inverse=True)[1]
            sites = scan.max() + 1, len(empty.stations)
            phase = random.vonmises(0, np.pi**-2, sites)
            gain = np.exp(random.normal(0, GAIN_PRIOR, sites) + 1j * phase)
            sky = sky * gain[scan, empty.station1] * gain[scan, empty.station2].conj()
        noise = sigma * (random.normal(size=(len(sky), 2)) @ [1, 1j])
        bands.append(replace(empty, visibility=sky + noise))
    return bands


def planned(bands, side, **options):
    usual = {"fov": f"{side}uas", "pixels": side, "flux": 1.0, "flux_prior": FLUX_PRIOR}
    usual |= {"noise": 0.0, "noise_scale": 1.0, "average": "none", "uv_min": "0lambda"}
    usual |= {"centring": "centroid"}
    usual |= {"gains": False, "gain_prior": {"*": GAIN_PRIOR}, "flux_error": FLUX_ERROR}
    if not {"template", "mean_image"} & set(options):
        usual["mean_fwhm"] = f"{side / 2}uas"
    return posterior_of(bands, **usual | options)


def bright_mean(image, values):
    """Of a map, weighted by the image: what the data say most about."""
    return np.sum(image * values, axis=(-2, -1)) / np.sum(image, axis=(-2, -1))


def with_law(law, frequencies, priors, spectrum, random, side=6):
    """`priors` gives each map's median, the deviation of its constant, its σ, and is_log."""
    image, maps = raster(random, gaussian(side, side / 2)), {}
    for name, (median, deviation, sigma, is_log) in priors.items():
        departure = random.normal(0, deviation) + field(random, side, sigma)
        maps[name] = median * np.exp(departure) if is_log else median + departure
    ratios = [
        spectrum(f, *maps.values()) / spectrum(frequencies[0], *maps.values()) for f in frequencies
    ]
    images = [image * ratio for ratio in ratios]

    def measure(draw):
        logs = {n: np.log(draw[n]) if priors[n][-1] else draw[n] for n in priors}
        found = {name: bright_mean(draw["intensity"], each) for name, each in logs.items()}
        return found | {f"{name}, one pixel": each[..., 2, 3] for name, each in logs.items()}

    # Noise in proportion to each band's flux keeps the problem small, whatever the spectrum.
    bands = [
        replace(each, visibility=each.visibility * scale, sigma=each.sigma * scale)
        for each, scale in _scaled(random, images, frequencies)
    ]
    return Trial(planned(bands, side, law=law), measure(maps | {"intensity": image}), measure)


def _scaled(random, images, frequencies):
    scales = [2.0 ** np.round(np.log2(each.sum())) for each in images]
    unit = [each / scale for each, scale in zip(images, scales, strict=True)]
    return zip(observed(random, unit, frequencies, sigma=0.05), scales, strict=True)


def black_body(frequency, temperature, emissivity):
    return (frequency / 1e11) ** (3 + emissivity) / np.expm1(4.799243e-11 * frequency / temperature)


def line(frequency, alpha, contrast, velocity, fwhm):
    away = (299792.458 * np.log(230e9 / frequency) - velocity) / fwhm
    return (frequency / 230e9) ** alpha * (1 + contrast * 16.0 ** -(away**2))


def with_total_flux(random, *, measured=True, side=6):
    frequencies, error = (8e9, 16e9), 0.01
    image = raster(random, gaussian(side, side / 2))
    offset = random.normal()
    alpha = offset + field(random, side, abs(random.normal(0, 0.03)))
    images = [image, image * 2**alpha]
    bands = observed(random, images, frequencies)
    fluxes = {
        f"{f}Hz": (i.sum() + random.normal(0, error), error)
        for f, i in zip(frequencies, images, strict=True)
    }
    options = {"alpha_scale_prior": 0.03, "total_flux": fluxes if measured else {}}

    def measure(draw):
        return {"flux": draw["flux"], "alpha_offset": draw["alpha_offset"][..., 0]}

    truth = {"flux": image.sum(), "alpha_offset": offset}
    return Trial(planned(bands, side, **options), truth, measure)


RING = {"diameter": (6, 10), "width": (2, 4), "slash": (0.3, 0.9)}


def ring(random, side):
    """Its picture and parameters, and the options that give their priors."""
    own = {name: random.uniform(*ends) for name, ends in RING.items()}
    angle, (x, y) = random.uniform(0, 2 * np.pi), axes(side)
    across = 16.0 ** -(((np.hypot(x, y) - own["diameter"] / 2) / own["width"]) ** 2)
    shape = across * (1 + own["slash"] * np.cos(np.arctan2(x, y) - angle))
    truth = {"diameter_uas": own["diameter"], "width_uas": own["width"], "slash": own["slash"]}

    def measure(draw):
        return draw | {
            "slash angle error": (draw["slash_angle_deg"] - np.degrees(angle) + 180) % 360 - 180
        }

    bound = {n: tuple(e if n == "slash" else f"{e}uas" for e in ends) for n, ends in RING.items()}
    options = {"template": "slashed-ring", "bound": bound, "gains": True}
    return shape, truth | {"slash angle error": 0.0}, measure, options


def ring_alone(random, side=12):
    shape, truth, measure, options = ring(random, side)
    image = shape / shape.sum() * np.exp(random.normal(0, FLUX_PRIOR))
    bands = observed(random, [image], [230e9], gains=True, sigma=0.01)
    return Trial(
        planned(bands, side, raster=False, **options), truth | {"flux": image.sum()}, measure
    )


def ring_as_mean(random, side=12):
    shape, truth, measure, options = ring(random, side)
    floor = 0.03 * np.exp(random.normal(0, 0.5))
    bands = observed(random, [raster(random, shape, floor)], [230e9], gains=True, sigma=0.01)
    prior = {"floor": "log-normal:0.03,0.5"}
    return Trial(planned(bands, side, prior=prior, **options), truth | {"floor": floor}, measure)


def picture_as_mean(random, side=8):
    shape = np.roll(gaussian(side, 2), (2, 1), (0, 1)) + 0.5 * np.roll(gaussian(side, 3), -1, 0)
    image = raster(random, shape, floor := random.uniform())
    with tempfile.TemporaryDirectory() as folder:
        write_image(path := Path(folder, "mean.fits"), shape, Grid.square(side, side * UAS))
        made = planned(observed(random, [image], [230e9]), side, mean_image=path)
    truth = {"floor": floor, "flux": image.sum(), "brightest pixel": image[5, 4]}
    return Trial(made, truth, lambda draw: draw | {"brightest pixel": draw["intensity"][..., 5, 4]})


def _with_short_baselines(frequency, longest, sigma):
    band = empty_band(frequency, longest, sigma=sigma)
    shrink = np.where(band.station2 == 1, 0.05, 1.0)
    return replace(band, u=band.u * shrink, v=band.v * shrink)


def with_large_scale(random, side=6):
    image = raster(random, gaussian(side, side / 2))
    flux, fwhm = 0.5 * np.exp(random.normal(0, 0.5)), 60 * np.exp(random.normal(0, 0.3))

    def wide(band):
        return flux * np.exp(-((np.pi * fwhm * UAS * band.baseline_length) ** 2) / np.log(16))

    bands = observed(random, [image], [230e9], band=_with_short_baselines, extra=wide)
    prior = {"large_scale_flux": "log-normal:0.5,0.5", "large_scale_fwhm": "log-normal:60uas,0.3"}
    truth = {"flux": image.sum(), "large_scale_flux": flux, "large_scale_fwhm_uas": fwhm}
    return Trial(planned(bands, side, large_scale="60uas", prior=prior), truth)


CASES = {
    "total-flux": with_total_flux,
    "no-total-flux": partial(with_total_flux, measured=False),
    "self-absorbed": partial(
        with_law,
        "self-absorbed:turnover=15GHz",
        [8e9, 15e9, 24e9, 43e9],
        {"turnover_ghz": (15, 1.0, 0.5, True), "thin_index": (-0.7, 0.5, 0.3, False)},
        self_absorbed,
    ),
    "black-body": partial(
        with_law,
        "modified-black-body",
        [230e9, 345e9, 690e9, 900e9],
        {"temperature_k": (30, 0.7, 0.5, True), "emissivity_index": (1.5, 0.7, 0.5, False)},
        black_body,
    ),
    "lines": partial(
        with_law,
        "lines:230GHz,fwhm=300km/s",
        list(230e9 * np.exp(np.linspace(-625, 625, 6) / 299792.458)),
        {
            "alpha": (0, 1.0, 1.0, False),
            "line1_contrast": (1, 1.5, 1.0, True),
            "line1_velocity_kms": (0, 300, 300, False),
            "line1_fwhm_kms": (300, 0.5, 0.3, True),
        },
        line,
    ),
    "template-alone": ring_alone,
    "template-as-mean": ring_as_mean,
    "fits-as-mean": picture_as_mean,
    "large-scale": with_large_scale,
}
COSTS = {
    "total flux": {"total_flux": {"200GHz": "1+-0.05"}},
    "self-absorbed": {"law": "self-absorbed"},
    "modified black body": {"law": "modified-black-body"},
    "one line": {"law": "lines:230GHz,fwhm=20000km/s"},
    "slashed ring as the mean": {"template": "slashed-ring"},
    "general ring as the mean": {"template": "ring"},
    "slashed ring alone": {"template": "slashed-ring", "raster": False},
    "general ring alone": {"template": "ring", "raster": False},
    "large-scale flux": {"large_scale": "100uas"},
    "a prior of one's own": {"prior": {"flux": "normal:1,0.1"}},
}
