"""The data that a run with fitted noise has set aside, and noise that casts doubt on its model."""

import math
from collections.abc import Iterator

import numpy as np

from chibi_fn.analysis.draws import Draws, precisely
from chibi_fn.analysis.verdict.words import listed
from chibi_fn.backend import HostArray
from chibi_fn.data.dates import span_text
from chibi_fn.images.text import frequency_text
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.likelihood.fitted_noise import FittedNoise
from chibi_fn.model.piece import Values

FALSE_ALARM = 0.01
"""The chance that Gaussian noise puts any of a run's rows far enough out to be named."""
NO_FRINGES = 0.2
"""A gain under this leaves its baselines a twenty-fifth of their weight."""
LARGE_SCALE, LARGE_FLOOR = 1.5, 0.05
"""More noise than instruments usually add, and so a sign of a wrong model."""
_DRAWS, _MOST_NAMED = 8, 6


def lost_weight(run: Draws, noise: FittedNoise) -> Iterator[str]:
    """From the last draws of the first chain."""
    rows, values = run.given_rows, precisely(run.values(0, max(run.draws_done - _DRAWS, 0)))
    if noise.variability:
        size = run.medians(["variability"])["variability"][0]
        yield (
            f"the source varies within the track. That counts as noise of {size:.2g} Jy on short "
            "baselines, but slow changes can pass for structure, so distrust faint features"
        )
    if run.model.gains:
        yield from _without_fringes(run, np.median(values["gain_amplitude"], axis=0))
    seen = np.concatenate(
        [run.model.predict(_one(values, n), rows) for n in range(len(values["noise_tail"]))]
    )
    variance = noise.variance(values, rows, np.abs(seen / rows.sigma) ** 2)
    chi2 = np.median(np.abs((seen - rows.visibility) / rows.sigma) ** 2 / variance, axis=0)
    if len(wild := np.flatnonzero(chi2 > 2 * math.log(len(rows) / FALSE_ALARM))):
        kept = np.median(noise.weight(values, rows, chi2)[:, wild])
        yield (
            f"{len(wild):,} of {len(rows):,} visibilities lie far from the model, and typically "
            f"keep {100 * kept:.2g}% of their weight: {_where(run, wild[np.argsort(-chi2[wild])])}"
        )


def _one(values: Values, number: int) -> Values:
    return {name: each[number : number + 1] for name, each in values.items()}


def _without_fringes(run: Draws, amplitude: HostArray) -> Iterator[str]:
    sites = gain_sites(run.rows)
    for name in np.unique(sites.station[amplitude < NO_FRINGES]).tolist():
        own = sites.station == name
        lost = own & (amplitude < NO_FRINGES)
        yield (
            f"station {name} has weak fringes or none in {lost.sum():,} of its {own.sum():,} "
            f"scans, {span_text(sites.time[lost])}. Its gains there are under {NO_FRINGES:g}, so "
            "those data have lost their weight"
        )


def _where(run: Draws, wild: HostArray) -> str:
    """A station that accounts for most of them, and then each baseline, the worst first."""
    rows, phrases = run.rows, []
    if not rows.stations:
        return f"the worst is row {wild[0] + 1}"
    counts = np.bincount(rows.ends[:, wild].ravel())
    own = (rows.ends[:, wild] == counts.argmax()).any(axis=0)
    if own.mean() > 0.5 and len(np.unique(rows.ends[:, wild[own]])) > 3:
        name = rows.stations[counts.argmax()]
        phrases.append(f"{own.sum():,} with station {name} {span_text(rows.time[wild[own]])}")
        wild = wild[~own]
    names = np.array(
        ["-".join(sorted(each)) for each in np.array(rows.stations)[rows.ends[:, wild].T]]
    )
    baselines = list(dict.fromkeys(names.tolist()))
    phrases += [f"{n} {span_text(rows.time[wild[names == n]])}" for n in baselines[:_MOST_NAMED]]
    if (unnamed := len(baselines) - _MOST_NAMED) > 0:
        phrases.append(f"some on {unnamed:,} more baseline{'s' * (unnamed > 1)}")
    return "; ".join(phrases)


def excess_noise(run: Draws) -> list[str]:
    """The bands that clearly need more than is usual, each with how much."""
    found = []
    for number, frequency in enumerate(run.frequencies):
        needs = []
        for name, limit, words in (
            ("noise_scale", LARGE_SCALE, "{:.2g} times the thermal noise"),
            ("noise_floor", LARGE_FLOOR, "errors of {:.0%} that do not close"),
        ):
            if run.is_free(name):
                low, median = np.quantile(
                    run.read_all(f"posterior/{name}")[..., number], [0.05, 0.5]
                )
                needs += [words.format(median)] * bool(low > limit)
        if needs:
            found.append(f"{frequency_text(frequency)} (it needs {listed(needs)})")
    return found
