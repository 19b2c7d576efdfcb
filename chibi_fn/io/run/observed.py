"""Bands as a run keeps them: a column for what varies by row, and plain facts for the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation

OBSERVED = ("u", "v", "sigma", "time", "frequency", "station1", "station2")
_WIDTHS = ("bandwidth", "integration")


def band_facts(band: Observation) -> dict[str, Any]:
    """What holds for all of a band's rows, as values that JSON can hold."""
    place = {"source": band.source, "ra": float(band.ra), "dec": float(band.dec)}
    positions = None if band.positions is None else band.positions.tolist()
    array = {"stations": list(band.stations), "positions": positions}
    return {"frequency": band.band_frequency, **array, **place}


def band_columns(
    bands: Sequence[Observation], segments: Sequence[HostArray]
) -> dict[str, HostArray]:
    """The rows of all the bands, end to end."""

    def joined(name: str) -> HostArray:
        return np.concatenate([np.broadcast_to(getattr(band, name), len(band)) for band in bands])

    visibility = joined("visibility")
    return {
        **{name: joined(name) for name in OBSERVED},
        **{name: joined(name).astype(float) for name in _WIDTHS},
        "w": np.concatenate([0 * b.u if b.w is None else np.nan_to_num(b.w) for b in bands]),
        "real": visibility.real,
        "imag": visibility.imag,
        "band": np.repeat(np.arange(len(bands)), [len(band) for band in bands]),
        "segment": np.concatenate(segments),
    }


def stored_bands(
    read_column: Callable[[str], HostArray], facts_of_bands: Sequence[dict[str, Any]]
) -> tuple[list[Observation], list[HostArray]]:
    """The bands that gave these columns and facts, and the gain segment of each of their rows."""
    # Older runs have one width and one integration time for a band, among its facts.
    widths = [name for name in _WIDTHS if name not in facts_of_bands[0]]
    names = [*OBSERVED, *widths, "w", "real", "imag", "band", "segment"]
    columns = {name: read_column(name) for name in names}
    bands, segments = [], []
    for number, facts in enumerate(facts_of_bands):
        rows = columns["band"] == number
        own = facts | {name: values[rows] for name, values in columns.items()}
        bands.append(
            Observation(
                **{name: own[name] for name in (*OBSERVED, *_WIDTHS, "w", "source", "ra", "dec")},
                visibility=own["real"] + 1j * own["imag"],
                stations=tuple(own["stations"]),
                positions=np.array(own["positions"]) if own.get("positions") else None,
            )
        )
        segments.append(own["segment"])
    return bands, segments
