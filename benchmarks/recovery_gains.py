"""Cases of `benchmarks.recovery` for the instrument: closures, and gains that are not independent.

Each sky is drawn from the prior, and its gains from `chibi_fn.simulate`.
"""

import math

import numpy as np

from benchmarks.recovery import Trial, empty_band, posterior_of
from chibi_fn import Grid
from chibi_fn.images.grid import UAS
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.simulate import observe, random_gains, shared_phases
from scenes import prior_simulation as prior

FREQUENCIES = 86e9, 230e9
RATIO = FREQUENCIES[1] / FREQUENCIES[0]
PIXEL = 20 * UAS
GRID = Grid.square(prior.SIDE, prior.SIDE * PIXEL)
TIMESCALE = 3 * 3600.0
SKY = {
    "fov": f"{prior.SIDE * PIXEL / UAS}uas",
    "pixels": prior.SIDE,
    "mean_fwhm": f"{prior.MEAN_FWHM * PIXEL / UAS}uas",
    "flux": prior.FLUX,
    "flux_prior": prior.FLUX_PRIOR,
}
AS_SIMULATED = {
    **{"noise": 0, "noise_scale": 1, "uv_min": "0lambda", "flux_error": 0},
    "centring": "centroid",
    **{"average": "scan", "gain_interval": "scan", "gain_prior": {"*": prior.GAIN_PRIOR}},
}


def observed(images, grid, seed, *, longest, drift=None, array=(), **gains):
    """`longest` is the baseline in wavelengths at the higher band. A `drift` shares the delays."""
    bands = [empty_band(f, longest * f / FREQUENCIES[1], **dict(array)) for f in FREQUENCIES]
    shared, steps = drift is not None, {"delay_step": PhaseTransfer.delay_step, "drift": drift}
    phases = shared_phases(bands, seed, **steps) if shared else [None, None]
    gains = {"gain_amplitude": prior.GAIN_PRIOR, "gain_phase": 0 if shared else math.inf} | gains
    return [
        observe(band, image, grid, seed=seed, added_phases=own, **gains)
        for band, image, own in zip(bands, images, phases, strict=True)
    ]


def band_images(draw):
    return draw["intensity"], draw["intensity"] * RATIO ** draw["alpha"][..., 0, :, :]


def moments(image, grid):
    """The centroid, as east + i north, and the second moments |z|² and z² about it, in pixels."""
    place, share = (
        (grid.x + 1j * grid.y[:, None]) / grid.dx,
        image / image.sum((-2, -1), keepdims=True),
    )
    centroid = np.sum(share * place, axis=(-2, -1))
    offset = place - centroid[..., None, None]
    return centroid, *(
        np.sum(share * each, axis=(-2, -1)) for each in (abs(offset) ** 2, offset**2)
    )


def features(draw):
    """None depends on where the source is."""
    (low, low_size, _), (high, size, stretch) = (moments(each, GRID) for each in band_images(draw))
    return {
        "size at 86 GHz": low_size,
        "size at 230 GHz": size,
        "stretch at 230 GHz": stretch.real,
        "offset to the east": (high - low).real,
        "offset to the north": (high - low).imag,
        "sigma": draw["sigma"][..., 0],
    }


def trial(random, options, **how):
    draw, seed = prior.prior_draw(random), int(random.integers(2**31))
    bands = observed(band_images(draw), GRID, seed, longest=prior.LONGEST / PIXEL, **how)
    return (
        Trial(posterior_of(bands, **SKY | AS_SIMULATED | options), features(draw), features),
        bands,
        draw,
        seed,
    )


def closures(random):
    """Gain amplitudes are off by factors of 1.6, and phases are uniform."""
    array = {"stations": 6, "sigma": 0.02}
    return trial(random, {"closures": True}, gain_amplitude=0.5, array=array)[0]


def phase_transfer(random):
    array = {"stations": 5, "scans": 8, "sigma": 0.02}
    return trial(random, {"phase_transfer": True}, drift=PhaseTransfer.phase_drift, array=array)[0]


def correlated_amplitudes(random):
    array, options = {"stations": 5, "scans": 8, "sigma": 0.02}, {"gain_timescale": f"{TIMESCALE}s"}
    found, bands, draw, seed = trial(random, options, gain_timescale=TIMESCALE, array=array)
    gains = [
        random_gains(band, seed, amplitude=prior.GAIN_PRIOR, phase=0, timescale=TIMESCALE)
        for band in bands
    ]

    def with_gains(draw):
        logs = np.log(draw["gain_amplitude"])
        return features(draw) | {
            "flux": draw["flux"],
            "alpha offset": draw["alpha_offset"][..., 0],
            "a gain": logs[..., 0],
            "its next change": logs[..., array["stations"]] - logs[..., 0],
        }

    truth = with_gains(draw | {"gain_amplitude": np.abs(gains).ravel()})
    return Trial(found.posterior, truth, with_gains)


CASES = {
    "closures": closures,
    "phase-transfer": phase_transfer,
    "correlated-amplitudes": correlated_amplitudes,
}
COSTS = {
    "closures": {"closures": True},
    "phase transfer": {"phase_transfer": True},
    "correlated amplitudes": {"gain_timescale": "2h"},
}
