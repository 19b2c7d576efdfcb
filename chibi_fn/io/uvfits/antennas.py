"""The antenna table (AIPS AN): which station each number of the rows stands for, and where."""

import math
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.baselines import NO_MATCH, TOLERANCE, Match, Track, match_positions
from chibi_fn.io.uvfits.opening import card
from chibi_fn.io.uvfits.tables import column, distinct_names, tables_named, text_of

_GROUND = (6.3e6, 6.4e6)
"""Metres from the Earth's centre."""
_ORBITING_MOUNT = 2
_CLEARLY_BETTER = 3.0
"""The ratio of misfits at which u and v decide between two readings of the table."""


class Antennas(NamedTuple):
    names: tuple[str, ...]
    positions: HostArray
    """Earth-centred and right-handed; zeros for a station that is not known to be on the ground."""
    feeds: tuple[str, ...]
    """The letter of each station's first feed, or nothing."""
    first: HostArray
    """The index into `names` of each row's first antenna."""
    second: HostArray
    shift: int
    """The table's number for an antenna, less the rows'."""
    match: Match


class _Listing(NamedTuple):
    """A table's entries, and after them a blank one for antennas that it lacks."""

    numbers: list[int]
    names: list[str]
    feeds: list[str]
    offsets: HostArray
    centre: HostArray
    says_left_handed: bool

    def entries(self, numbers: HostArray) -> HostArray:
        entry = {number: index for index, number in enumerate(self.numbers)}
        found = [entry.get(number, -1) for number in numbers.ravel().tolist()]
        return np.reshape(found, numbers.shape)

    def positions(self, *, mirrored: bool) -> HostArray:
        """Offsets from an array's centre have x in the plane of its meridian."""
        x, y, z = self.offsets.T
        meridian = np.exp(1j * math.atan2(self.centre[1], self.centre[0]))
        turned = (x + 1j * (-y if mirrored else y)) * meridian
        places = self.centre + np.column_stack([turned.real, turned.imag, z])
        return np.where(_is_on_ground(places)[:, None], places, 0.0)


def read_antennas(units: Any, subarray: int, track: Track, cited: HostArray) -> Antennas:
    """The antennas of `track`. One with no name is called by its number.

    `cited` has the antenna numbers of all the subarray's rows, even the flagged ones.
    """
    listing = _listing(units, subarray)
    shift, mirrored, match = _reading(listing, track.sample(), set(cited.tolist()))
    numbers, index = np.unique(track.pairs, return_inverse=True)
    entries = listing.entries(numbers + shift)
    names = [listing.names[each] or str(n) for each, n in zip(entries, numbers, strict=True)]
    first = _first_listing(names, np.nan_to_num(listing.offsets[entries]), index)
    kept, station = np.unique(first, return_inverse=True)
    return Antennas(
        distinct_names([names[each] for each in kept], numbers[kept].tolist()),
        listing.positions(mirrored=mirrored)[entries[kept]],
        tuple(listing.feeds[each] for each in entries[kept]),
        station[index[0]],
        station[index[1]],
        shift,
        match,
    )


def _listing(units: Any, subarray: int) -> _Listing:
    blank = np.full((1, 3), np.nan)
    if not (tables := tables_named(units, "AN")):
        if card(units[0].header, "EXTEND"):
            raise ChibiError("no antenna table (AIPS AN): the file may be truncated")
        return _Listing([], [""], [""], blank, np.zeros(3), says_left_handed=False)
    table = tables.get(subarray, next(iter(tables.values())))
    offsets = column(table, "STABXYZ", 0.0).astype(float).reshape(len(table.data), -1)
    if offsets.shape[1] != 3:
        offsets = np.repeat(blank, len(offsets), axis=0)
    offsets[column(table, "MNTSTA", 0).ravel() == _ORBITING_MOUNT] = np.nan
    centre = np.array([float(card(table.header, f"ARRAY{axis}", 0.0)) for axis in "XYZ"])
    return _Listing(
        column(table, "NOSTA").ravel().tolist(),
        [*map(text_of, column(table, "ANNAME").tolist()), ""],
        [*(text_of(each).upper()[:1] for each in column(table, "POLTYA", "").tolist()), ""],
        np.vstack([offsets, blank]),
        # Some writers state a centre beside positions that are Earth-centred already.
        np.zeros(3) if _is_on_ground(offsets).any() else centre,
        str(card(table.header, "XYZHAND")).strip().upper() == "LEFT",
    )


def _is_on_ground(places: HostArray) -> HostArray:
    radius = np.linalg.norm(places, axis=1)
    is_on: HostArray = (_GROUND[0] < radius) & (radius < _GROUND[1])
    return is_on


def _reading(listing: _Listing, track: Track, cited: set[int]) -> tuple[int, bool, Match]:
    """The shift of the table's numbers, and whether its y is mirrored, as u and v show them.

    Where they cannot, the numbers themselves and XYZHAND are all that there is to go by.
    """
    listed = set(listing.numbers)
    complete = [shift for shift in (0, -1, 1) if {each + shift for each in cited} <= listed]
    hands = (listing.says_left_handed, not listing.says_left_handed)
    positions = {hand: listing.positions(mirrored=hand) for hand in hands}
    matches = {
        (shift, hand): match_positions(track, positions[hand][listing.entries(track.pairs + shift)])
        for shift in dict.fromkeys([0, *complete])
        for hand in hands
    }
    # Precession alone can cost this much, so a closer fit than that says nothing more.
    least = max(min(match.misfit for match in matches.values()), TOLERANCE / 10)
    limit = min(_CLEARLY_BETTER * least, TOLERANCE)
    fitting = [reading for reading, match in matches.items() if match.misfit < limit]
    shifts = {shift for shift, _ in fitting}
    shift = shifts.pop() if len(shifts) == 1 else _shift_by_numbers(listed, cited, complete)
    for hand in hands:
        if (shift, hand) in fitting:
            return shift, hand, matches[shift, hand]
    return shift, hands[0], NO_MATCH


def _shift_by_numbers(listed: set[int], cited: set[int], complete: list[int]) -> int:
    suspected = (0 in cited) - (0 in listed)
    if not suspected or suspected not in complete:
        return 0
    if 0 in complete:
        raise ChibiError(
            "the antenna table (AIPS AN) counts from 0 and no row uses antenna 0, and the "
            "stations' positions do not show whether the rows count from 0 or from 1: "
            "renumber NOSTA and the rows to count from 1"
        )
    return suspected


def _first_listing(names: list[str], places: HostArray, pairs: HostArray) -> HostArray:
    """Joined data sets can list a station twice: same name, same place, and never a baseline."""
    seen: dict[Any, int] = {}
    keys = zip(names, *places.T.tolist(), strict=True)
    first = np.array([seen.setdefault(key, index) for index, key in enumerate(keys)])
    is_merged = places.any(axis=1) & (first[pairs[0]] != first[pairs[1]]).all()
    return np.where(is_merged, first, np.arange(len(names)))
