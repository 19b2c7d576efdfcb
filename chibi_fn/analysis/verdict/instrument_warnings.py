"""What casts doubt on a run from closures or with phase transfer."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from chibi_fn.analysis.draws import Draws, precisely
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer, StepDensity
from chibi_fn.model.sky.large_scale import LargeScale

LEAST_LOG_ODDS = -10.0
MOST_DEFICIT = 1.5


def instrument_warnings(run: Draws) -> Iterator[str]:
    model = run.model
    if (
        model.closures
        and run.draws_done
        and (faintness := long_baseline_deficit(run)) > MOST_DEFICIT
    ):
        remedy = "leave out --uv-min so that any intra-site baselines are kept"
        if model.find(LargeScale):
            remedy = "check --flux against --total-flux"
        yield (
            f"the image is {faintness:.2g} times fainter on long baselines than the amplitudes "
            "that closures ignore, so it may be blurred. Unless the calibration is off by that "
            f"much, fit gains, or {remedy}"
        )
    transfer = model.find(PhaseTransfer)
    if transfer and run.draws_done and transfer_log_odds(run, transfer) < LEAST_LOG_ODDS:
        yield (
            "the bands' gain phases do not follow each other as phase transfer assumes: raise "
            "delay_step or phase_drift, or leave it out if the bands were calibrated apart"
        )


def long_baseline_deficit(run: Draws) -> float:
    """The data's amplitudes over the last draws', on long baselines against short ones.

    Closures hardly tell a blur from low gains at the outlying stations. This is one where the
    amplitudes scatter too much to say.
    """
    bands, segments = run.observed
    reference = run.reference_frequency if run.model.has_image else 0.0
    number = int(np.abs(np.array(run.frequencies) - reference).argmin())
    band, last = bands[number], run.draws_done - 1
    rows, draws = run.fitted_rows(number), (run.values(n, last) for n in range(run.chains))
    seen = [np.abs(run.model.predict(precisely(each), rows)) for each in draws]
    ratio = np.log(np.hypot(np.abs(band.visibility), band.sigma) / np.mean(seen, axis=(0, 1)))
    short, _, long = np.array_split(ratio[np.argsort(band.baseline_length)], 3)
    deficit = np.median(long) - np.median(short)
    scatter = stats.median_abs_deviation(long, scale="normal")
    is_clear = deficit > 3 * scatter / math.sqrt(len(np.unique(segments[number])))
    return math.exp(deficit) if is_clear else 1.0


def transfer_log_odds(run: Draws, transfer: PhaseTransfer) -> float:
    """Of each chain's last gain phases under phase transfer, against independent ones. A median."""
    links, last = transfer.links(run.rows), run.draws_done - 1
    phases = np.concatenate([run.read("posterior/gain_phase", n, last) for n in range(run.chains)])
    # The reference stations' drifts are not stored, so they count as noise.
    density = StepDensity(links.widened(links.deviation))
    changes = phases @ links.changes[:, : phases.shape[1]].T
    return float(np.median(density(changes)) + density.log_peak)
