"""All inputs checked against each other and made one observation, with what that took in words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from astropy.coordinates import Angle

from chibi_fn.data.dates import date_of
from chibi_fn.data.joining.centres import Move, Outcome, Phases, moved, plan_moves
from chibi_fn.data.joining.dishes import Dish, with_common_names
from chibi_fn.data.joining.epochs import Span, excessive_span, nights
from chibi_fn.data.joining.repeats import repeats
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import angle_text, frequency_text
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.uvfits.held_hands import hold_opposite_hands
from chibi_fn.io.uvfits.opening import FilePath
from chibi_fn.planning.options import ImagingOptions

_MOST_LISTED = 6
_OUTCOMES = {
    Outcome.SHIFTED: "its phases are shifted",
    Outcome.CENTRED: "its phases are not shifted, since they already put the source in the same "
    "place, as self-calibration does",
    Outcome.ABSORBED: "its phases are not shifted, since they do not place the source and the "
    "gains take up the difference",
}


class Origin(NamedTuple):
    """The input that a band came from."""

    number: int
    label: str
    path: FilePath | None = None


class Joined(NamedTuple):
    bands: list[Observation]
    """In order of frequency, about one phase centre, and with one name for each dish."""
    dishes: list[Dish]
    dates: list[str]
    remarks: list[str]
    """What the verdict repeats."""
    warnings: list[str]
    files: list[dict[str, str]]
    """The name and hash of each."""
    is_reordered: bool


def join(
    read: Sequence[tuple[Observation, Origin]], options: ImagingOptions, decisions: list[Decision]
) -> Joined:
    """The result does not depend on the order in which the inputs are given."""
    ordered = sorted(read, key=lambda each: _rank(each[0]))
    bands, origins = [band for band, _ in ordered], [origin for _, origin in ordered]
    labels = [origin.label for origin in origins]
    if not all(band.baseline_length.any() for band in bands):
        raise ChibiError("every baseline of a band has zero length, so there is nothing to image")
    remarks = list(dict.fromkeys(remark for band in bands for remark in band.remarks))
    decisions += [Decision("data as they are", None, remark) for remark in remarks]
    bands = _on_one_centre(bands, labels, options, decisions, remarks)
    dates, warnings = _of_one_epoch(bands, labels, options, decisions, remarks)
    bands, dishes = with_common_names(bands, [origin.number for origin in origins])
    _require_independent(bands, origins)
    decisions += _station_decisions(dishes)
    is_reordered = any(given is not each for given, each in zip(read, ordered, strict=True))
    return Joined(bands, dishes, dates, remarks, warnings, [], is_reordered)


def _rank(band: Observation) -> tuple[object, ...]:
    return band.band_frequency, band.time.min(), band.stations, band.ra, band.dec


def _on_one_centre(
    bands: Sequence[Observation],
    labels: Sequence[str],
    options: ImagingOptions,
    decisions: list[Decision],
    remarks: list[str],
) -> list[Observation]:
    phases = Phases.TRANSFERRED if options.phase_transfer else Phases.FREE
    anchor, moves = plan_moves(bands, phases if options.gains else Phases.TRUSTED)
    named = [
        f"{label} ({band.source})" if band.source else label
        for band, label in zip(bands, labels, strict=True)
    ]
    for move in moves:
        first, *others = dict.fromkeys(named[number] for number in move.bands)
        own = f"{first}, with {len(others)} more," if others else first
        if move.outcome is Outcome.ELSEWHERE:
            raise ChibiError(_two_sources(own, named[anchor], move))
        done = f"{own} has no position, and is taken to share"
        if move.outcome is not Outcome.UNPLACED:
            done = f"{own} is centred {angle_text(abs(move.offset))} from"
        done += f" the phase centre of {named[anchor]}"
        done += f": {_OUTCOMES[move.outcome]}" if move.outcome in _OUTCOMES else ""
        decisions.append(Decision("phase centre", _position_text(bands[anchor]), done))
        remarks.append(done)
    return moved(bands, anchor, moves)


def _two_sources(own: str, anchor: str, move: Move) -> str:
    cause = f"{own} has no position, and names another source than {anchor}"
    if move.offset:
        cause = (
            f"{own} is centred {angle_text(abs(move.offset))} from {anchor}, and their data do not "
            "show one source"
        )
    return f"{cause}: image one source at a time, or correct the header that is wrong"


def _position_text(band: Observation) -> str:
    ra = Angle(band.ra, "rad").wrap_at("360d").to_string("hour", precision=6, pad=True)
    return f"{ra} {Angle(band.dec, 'rad').to_string('deg', precision=5, pad=True, alwayssign=True)}"


def _of_one_epoch(
    bands: Sequence[Observation],
    labels: Sequence[str],
    options: ImagingOptions,
    decisions: list[Decision],
    remarks: list[str],
) -> tuple[list[str], list[str]]:
    """The date of each track, and any warning."""
    dates = list(dict.fromkeys(map(_date_text, nights(bands))))
    span = excessive_span(bands)
    if span is not None and not options.merge_epochs:
        raise ChibiError(
            f"{_span_text(span, bands, labels)}. Image each epoch by itself, or give "
            "--merge-epochs if the source is known to be steady"
        )
    if len(dates) > 1:
        listed = f"{', '.join(dates[:-1])} and {dates[-1]}"
        if len(dates) > _MOST_LISTED:
            listed = f"{len(dates)} days from {dates[0]} to {dates[-1]}"
        reason = "as asked" if span else "close enough for the source to be taken as unchanged"
        decisions.append(Decision("one sky for", listed, reason))
        remarks.append(f"the data are from {listed}, and are imaged as one sky")
    if span is None:
        return dates, []
    return dates, [
        f"{_span_text(span, bands, labels)}. Any change appears as false structure or a false "
        "spectrum, which the error bars leave out. Unless the source is steady, image each epoch "
        "by itself"
    ]


def _span_text(span: Span, bands: Sequence[Observation], labels: Sequence[str]) -> str:
    first, last = labels[span.first], labels[span.last]
    early, late = nights([bands[span.first]])[0], nights([bands[span.last]])[-1]
    start, end = _date_text(early), _date_text(late)
    held = f"{first} is from {start} and {last} from {end}"
    if first == last:
        held = f"{first} holds data from {start} and {end}"
    return (
        f"{held}, {late - early:,.0f} days apart, but at this resolution a compact source can "
        f"change in {max(span.steady_days, 1):.0f} days"
    )


def _date_text(mjd: float) -> str:
    return date_of(mjd).date().isoformat()


def _require_independent(bands: Sequence[Observation], origins: Sequence[Origin]) -> None:
    for repeat in repeats(bands, [origin.number for origin in origins]):
        first, second = origins[repeat.first], origins[repeat.second]
        one, other = (frequency_text(bands[number].band_frequency) for number in repeat[:2])
        if repeat.first == repeat.second:
            raise ChibiError(
                f"{repeat.share:.0%} of the rows of {first.label} at {one} are copies of its other "
                "rows, which would count its data twice: remove the copies"
            )
        if not (first.path and second.path and hold_opposite_hands(first.path, second.path)):
            where = one if one == other else f"{one} and {other}, whose channels overlap"
            raise ChibiError(
                f"{first.label} and {second.label} hold the same observation, which would count "
                f"its data twice: {repeat.share:.0%} of the rows of one have the baselines and "
                f"times of the other's, at {where}. Give only one"
            )


def _station_decisions(dishes: Sequence[Dish]) -> Iterable[Decision]:
    if merged := ["=".join(dish.names) for dish in dishes if len(dish.given) > 1]:
        yield Decision("stations", merged, "each is one dish, by its position")
    uses = Counter(name for dish in dishes for name in dish.given)
    if parted := [dish.name for dish in dishes if any(uses[name] > 1 for name in dish.given)]:
        yield Decision("stations", parted, "the inputs give one name to different dishes")
