"""What casts doubt on a run from closures or with phase transfer."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from chibi_fn.backend import Backend
from chibi_fn.io.run import Run
from chibi_fn.model.gain_layout import gain_sites
from chibi_fn.model.phase_links import phase_links
from chibi_fn.model.phase_transfer import PhaseTransfer

LEAST_LOG_ODDS = -10.0
MOST_DEFICIT = 1.5


def instrument_warnings(run: Run) -> Iterator[str]:
    model = run.description.model
    if (
        model.closures
        and run.draws_done
        and (faintness := long_baseline_deficit(run)) > MOST_DEFICIT
    ):
        remedy = "leave out --uv-min so that any intra-site baselines are kept"
        if model.large_scale_fwhm:
            remedy = "check --flux against --total-flux"
        yield (
            f"the image is {faintness:.2g} times fainter on long baselines than the amplitudes "
            "that closures ignore, so it may be blurred. Unless the calibration is off by that "
            f"much, fit gains, or {remedy}"
        )
    if model.phase_transfer and run.draws_done and transfer_log_odds(run) < LEAST_LOG_ODDS:
        yield (
            "the bands' gain phases do not follow each other as phase transfer assumes: raise "
            "delay_step or phase_drift, or leave it out if the bands were calibrated apart"
        )


def long_baseline_deficit(run: Run) -> float:
    """The data's amplitudes over the last draws', on long baselines against short ones.

    Closures hardly tell a blur from low gains at the outlying stations. This is one where the
    amplitudes scatter too much to say.
    """
    bands, segments = run.observed
    number = int(np.abs(np.array(run.frequencies) - run.reference_frequency).argmin())
    band, last = bands[number], run.draws_done - 1
    skies = (run.sky(chain, last) for chain in range(run.chains))
    seen = [np.abs(sky.visibilities(run.reference_frequency, band.u, band.v)) for sky in skies]
    ratio = np.log(np.hypot(np.abs(band.visibility), band.sigma) / np.mean(seen, axis=(0, 1)))
    short, _, long = np.array_split(ratio[np.argsort(band.baseline_length)], 3)
    deficit = np.median(long) - np.median(short)
    scatter = stats.median_abs_deviation(long, scale="normal")
    is_clear = deficit > 3 * scatter / math.sqrt(len(np.unique(segments[number])))
    return math.exp(deficit) if is_clear else 1.0


def transfer_log_odds(run: Run) -> float:
    """Of each chain's last gain phases under phase transfer, against independent ones. A median."""
    model, (bands, segments) = run.description.model, run.observed
    links = phase_links(bands, gain_sites(bands, segments), model.delay_step, model.phase_drift)
    last = run.draws_done - 1
    phases = np.concatenate([run.read("posterior/gain_phase", n, last) for n in range(run.chains)])
    # The reference stations' drifts are not stored, so they count as noise.
    transfer = PhaseTransfer.of(links.widened(links.deviation), Backend())
    changes = phases @ links.changes[:, : phases.shape[1]].T
    return float(np.median(transfer(changes)[0]) + transfer.log_peak)
