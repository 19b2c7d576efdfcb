"""What casts doubt on a run from closures or with phase transfer."""

from collections.abc import Iterator

import numpy as np

from chibi_fn.backend import Backend
from chibi_fn.io.run import Run
from chibi_fn.model.gain_layout import gain_sites
from chibi_fn.model.phase_links import phase_links
from chibi_fn.model.phase_transfer import PhaseTransfer

LEAST_LOG_ODDS = -10.0


def instrument_warnings(run: Run) -> Iterator[str]:
    model = run.description.model
    if model.phase_transfer and run.draws_done and transfer_log_odds(run) < LEAST_LOG_ODDS:
        yield (
            "the bands' gain phases do not follow each other as phase transfer assumes: raise "
            "delay_step or phase_drift, or leave it out if the bands were calibrated apart"
        )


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
