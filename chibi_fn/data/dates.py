"""Calendar dates and modified Julian dates, both in UTC."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from chibi_fn.errors import ChibiError

MJD_ZERO = 2400000.5
"""As a Julian date."""
_EPOCH = datetime(1858, 11, 17, tzinfo=UTC)


def date_of(mjd: float) -> datetime:
    try:
        return _EPOCH + timedelta(days=mjd)
    except OverflowError as error:
        raise ChibiError(f"MJD {mjd:g} is not a calendar date") from error


def mjd_of(value: str | datetime, name: str) -> float:
    """From a date and time such as `2017-04-11T03:30`. `name` says which setting is meant."""
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError as error:
        raise ChibiError(
            f"{name} needs a date such as 2017-04-11 or 2017-04-11T03:30, not {value!r}"
        ) from error
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


def time_text(mjd: float) -> str:
    """To the second, or as the number itself if that is no calendar date."""
    try:
        return f"{date_of(mjd + 0.5 / 86400):%Y-%m-%d %H:%M:%S}"
    except ChibiError:
        return f"MJD {mjd:.10g}"


def span_text(mjds: Collection[float]) -> str:
    """As `at 2017-04-11 03:30:00`, or from the first to the last."""
    first, last = time_text(min(mjds)), time_text(max(mjds))
    last = last.removeprefix(first[: len("2017-04-11 ")])
    return f"at {first}" if first.endswith(last) else f"from {first} to {last}"
