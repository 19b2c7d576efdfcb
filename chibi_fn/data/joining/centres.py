"""One phase centre for all bands.

Two headers can differ in two ways. Phases that were referenced to a calibrator are true to their
header, so they must be shifted. Self-calibration puts the source on the phase centre whatever
position the header gives, and a shift would move it off. The phases themselves show which it is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.data.joining.shifting import Centre, Peak, peak_near, shifted
from chibi_fn.data.observation import Observation
from chibi_fn.data.scatter import coherence

_ARCSEC = math.radians(1 / 3600)
CATALOGUE_ERROR, NAMED_CATALOGUE_ERROR = _ARCSEC, 5 * _ARCSEC
"""How wrong a position can be and still give fringes; more is believed of one name."""
_SAME_CENTRE = 1e-3
"""Beams."""
_WIDEST_CHANNEL = 0.005
"""Fractional. It stands in for narrower ones, whose field is limited by averaging in time."""
_CLEAR_LOSS = 0.03
"""Of coherence."""
_CLEAR_PEAK = 0.65
"""A coherence above that of far sidelobes, even in a snapshot."""
_RIVAL = 2 / 3
"""Of the highest peak's coherence: another may as well be the source."""


class Phases(Enum):
    """What the model makes of a band's phases."""

    TRUSTED = auto()
    """No gains are fitted."""
    TRANSFERRED = auto()
    FREE = auto()
    """Gains or closures absorb a shift, unless it turns the phases within an average."""


class Outcome(Enum):
    SHIFTED = auto()
    CENTRED = auto()
    """Not shifted: the source is already where the anchor has it."""
    ABSORBED = auto()
    """Not shifted: the phases place no source, and are fitted."""
    UNPLACED = auto()
    """The band has no position."""
    ELSEWHERE = auto()
    """Another source."""


class Move(NamedTuple):
    """Of the bands that share a phase centre."""

    bands: list[int]
    offset: complex
    """Of that centre from the anchor's: east + i north, in radians."""
    outcome: Outcome


def plan_moves(bands: Sequence[Observation], phases: Phases) -> tuple[int, list[Move]]:
    """The anchor, which is the band whose centre all are to share, and what each other needs."""
    groups = _by_centre(bands)
    unplaced = [number for number, band in enumerate(bands) if not (band.ra or band.dec)]
    if not groups:
        return 0, []
    anchor, moves = groups[0][0], []
    if len(groups) > 1:
        search = partial(peak_near, has_gains=phases is not Phases.TRUSTED)
        peaks = {number: search(bands[number]) for own in groups for number in own}
        clearest = [max(own, key=lambda number: peaks[number].coherence) for own in groups]
        anchor = _anchor(bands, {number: peaks[number] for number in clearest})
        for own, number in zip(groups, clearest, strict=True):
            if number != anchor:
                offset = Centre.of(bands[number]).offset_from(Centre.of(bands[anchor]))
                outcome = _outcome(bands[number], bands[anchor], peaks[anchor], phases)
                moves.append(Move(own, offset, outcome))
    for number in unplaced:
        are_named = bool(bands[number].source and bands[anchor].source)
        is_other = are_named and not _share_name(bands[number], bands[anchor])
        moves.append(Move([number], 0j, Outcome.ELSEWHERE if is_other else Outcome.UNPLACED))
    return anchor, moves


def moved(bands: Sequence[Observation], anchor: int, moves: Sequence[Move]) -> list[Observation]:
    centre = Centre.of(bands[anchor])
    to_shift = {
        number for move in moves if move.outcome is Outcome.SHIFTED for number in move.bands
    }
    return [
        shifted(band, centre) if number in to_shift else replace(band, ra=centre.ra, dec=centre.dec)
        for number, band in enumerate(bands)
    ]


def _by_centre(bands: Sequence[Observation]) -> list[list[int]]:
    groups: list[list[int]] = []
    longest = max(band.baseline_length.max() for band in bands)
    for number, band in enumerate(bands):
        if band.ra or band.dec:
            for own in groups:
                offset = Centre.of(band).offset_from(Centre.of(bands[own[0]]))
                if abs(offset) * longest < _SAME_CENTRE:
                    own.append(number)
                    break
            else:
                groups.append([number])
    return groups


def _anchor(bands: Sequence[Observation], peaks: dict[int, Peak]) -> int:
    """The first with the source near its centre, as its map shows or else its steady phases."""
    if (best := max(peak.coherence for peak in peaks.values())) > _RIVAL * _CLEAR_PEAK:
        return next(number for number, peak in peaks.items() if peak.coherence >= _RIVAL * best)
    steadiness = {number: coherence(bands[number], None) for number in peaks}
    best = max(steadiness.values())
    return next(number for number, each in steadiness.items() if each >= best - _CLEAR_LOSS)


def _outcome(band: Observation, anchor: Observation, source: Peak, phases: Phases) -> Outcome:
    """`source` is as the anchor sees it."""
    offset = Centre.of(band).offset_from(Centre.of(anchor))
    candidate = shifted(band, Centre.of(anchor))
    is_near = abs(offset) <= _position_error(band, anchor)
    if source.coherence:
        search = partial(peak_near, has_gains=phases is not Phases.TRUSTED)
        there = search(candidate, source.place)
        peaks = search(band, source.place), there._replace(place=there.place - offset)
        best = max(peak.coherence for peak in peaks)
        apart = np.array([each.place for each in peaks if each.coherence >= _RIVAL * best])
        as_given, if_shifted = (np.abs(apart + step - source.place).min() for step in (0, offset))
        # A faint peak may be a sidelobe of a source further out, unless both bands have it.
        is_common = min(as_given, if_shifted) < 2 * _beam(band, anchor)
        if best and (is_common or min(best, source.coherence) > _CLEAR_PEAK):
            # Headers are believed unless clearly at odds with the data, which a core shift is not.
            if as_given > if_shifted / 2:
                return Outcome.SHIFTED
            return Outcome.CENTRED if is_near else Outcome.ELSEWHERE
    if not is_near:
        is_seen = abs(offset) < min(map(_field_radius, (band, anchor)))
        return Outcome.SHIFTED if is_seen else Outcome.ELSEWHERE
    if phases is Phases.TRUSTED:
        return Outcome.SHIFTED
    gain = coherence(candidate, None) - coherence(band, None)
    is_better = gain > (_CLEAR_LOSS if phases is Phases.FREE else -_CLEAR_LOSS)
    return Outcome.SHIFTED if is_better else Outcome.ABSORBED


def _position_error(first: Observation, second: Observation) -> float:
    """By which two headers of one source may differ: that of a catalogue, or a beam if more."""
    listed = NAMED_CATALOGUE_ERROR if _share_name(first, second) else CATALOGUE_ERROR
    return max(_beam(first, second), listed)


def _beam(*bands: Observation) -> float:
    """The coarsest."""
    return 1 / min(float(band.baseline_length.max()) for band in bands)


def _field_radius(band: Observation) -> float:
    """Where the phase on the longest baseline turns once across a channel, and so averages out."""
    width = max(float(np.median(band.bandwidth / band.frequency)), _WIDEST_CHANNEL)
    return _beam(band) / width


def _share_name(first: Observation, second: Observation) -> bool:
    one, other = ("".join(filter(str.isalnum, each.source.upper())) for each in (first, second))
    return bool(one) and one == other
