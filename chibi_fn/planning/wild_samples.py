"""Leaving out wild samples, and saying which."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from chibi_fn.data.dates import span_text, time_text
from chibi_fn.data.observation import Observation
from chibi_fn.data.wild import wild_samples
from chibi_fn.images.text import frequency_text
from chibi_fn.io.run.decision import Decision

_MOST_NAMED, _MOST_STATIONS = 6, 3
_DAMAGED = 2.0
"""Times the brightest sample that is kept. Drop-outs and the tails of noise are ordinary."""


def without_wild_samples(
    bands: Sequence[Observation], decisions: list[Decision]
) -> tuple[list[Observation], list[str], list[str]]:
    """The bands, and the remark or else the warning that names what they lost."""
    kept, lost, is_damaged = list(bands), [], False
    for number, band in enumerate(bands):
        if (is_wild := wild_samples(band)).any():
            kept[number], wild = band.take(~is_wild), band.take(is_wild)
            brightest = np.abs(kept[number].visibility).max()
            is_damaged |= np.abs(wild.visibility).max() > _DAMAGED * brightest
            lost.append(wild)
    if not lost:
        return kept, [], []
    count, total = sum(map(len, lost)), sum(map(len, bands))
    reason = f"{count:,} of {total:,} stand far from their neighbours"
    decisions.append(Decision("wild samples left out", None, reason))
    text = f"{count:,} of {total:,} samples {'is' if count == 1 else 'are'} wild and left out"
    text += f"{_stations_text(lost)}: {_samples_text(lost)}"
    if is_damaged:
        return kept, [], [f"{text}. Milder faults may remain, so check the data at those times"]
    return kept, [text], []


def _stations_text(lost: Sequence[Observation]) -> str:
    """Only where there are too many samples to name."""
    counts = Counter(
        band.stations[each]
        for band in lost
        if band.has_stations
        for each in (*band.station1.tolist(), *band.station2.tolist())
    )
    if counts.total() <= 2 * _MOST_NAMED:
        return ""
    ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:_MOST_STATIONS]
    return f", most often with {', '.join(f'{name} ({count:,})' for name, count in ranked)}"


def _samples_text(lost: Sequence[Observation]) -> str:
    """A phrase for each baseline, from the one with the brightest sample down."""
    found: dict[str, list[tuple[float, float, float]]] = {}
    for band in lost:
        columns = np.abs(band.visibility), band.time, band.frequency, band.station1, band.station2
        for amplitude, time, frequency, *ends in zip(*(c.tolist() for c in columns), strict=True):
            name = "-".join(sorted(band.stations[end] for end in ends if band.has_stations))
            found.setdefault(name, []).append((amplitude, time, frequency))
    phrases = []
    for name in sorted(found, key=lambda each: max(found[each]), reverse=True)[:_MOST_NAMED]:
        amplitude, time, frequency = max(found[name])
        where = f"{name} at {time_text(time)} UTC" if name else "a row"
        phrase = f"{where} ({amplitude:.3g} Jy at {frequency_text(frequency)})"
        if others := [each[1] for each in sorted(found[name])[:-1]]:
            phrase += f" and {len(others):,} more" + f" {span_text(others)}" * bool(name)
        phrases.append(phrase)
    if (unnamed := len(found) - len(phrases)) > 0:
        phrases.append(f"and some on {unnamed:,} more baseline{'s' * (unnamed > 1)}")
    return "; ".join(phrases)
