"""`export`: a run as FITS, UVFITS and tables. Each file carries the run's verdict."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import xarray

from chibi_fn.analysis.fit.gains import mean_scalars
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import FLUX_UNIT
from chibi_fn.io.fits.maps import facts_of, is_even, write_cube, write_image
from chibi_fn.io.places import Place
from chibi_fn.io.tables.features import table_csv
from chibi_fn.io.units import Quantity
from chibi_fn.io.uvfits import write_uvfits
from chibi_fn.planning.options import whole_number
from chibi_fn.planning.settings import run_settings
from chibi_fn.reporting.measurements import Regions, measure_regions, measure_ridge, region_weights
from chibi_fn.reporting.results import FITTED, Results, Source, listed, open_results
from chibi_fn.reporting.studies import posterior_gains, self_calibrated

MAX_CUBE_NUMBERS = 2**24
MAX_PLANES = 4096
MAX_DRAW_FILES = 100_000

_File: TypeAlias = tuple[str, Callable[[Path], object]]
"""A name, and what writes it. Nothing is averaged until then."""


def export(
    run: Source,
    folder: str | PathLike[str],
    *,
    beam: Quantity | None = None,
    cube: Quantity | None = None,
    draws: int = 0,
    uvfits: bool = False,
    regions: Regions = (),
    ridge: bool | Sequence[Quantity] = False,
    overwrite: bool = False,
) -> Summary:
    """Write FITS maps, the gains, the settings and the summary into `folder`.

    `beam` adds maps restored with it, and restores the `cube`, at frequencies such as
    `"8GHz,15GHz"` or `"8GHz:15GHz:8"`, and the `draws`, a number of single images. `uvfits` adds
    self-calibrated data. `regions` go to `measure_regions`. `ridge` is True to trace a ridge line,
    or the points for `measure_ridge`.
    """
    results = open_results(run)
    raw = _Images(results, None)
    chosen = raw if beam is None else _Images(results, results.beam(beam))
    files = [*_records(results), *raw.maps(), *(chosen.maps() if chosen.beam else ())]
    if cube is not None:
        files += chosen.cubes(_frequencies(results, cube, results.grid(chosen.beam)))
    files += chosen.draws(whole_number(draws, "draws", 0, MAX_DRAW_FILES))
    files += _visibilities(results) if uvfits else ()
    files[:0] = _measurements(results, regions, ridge, chosen.beam or FITTED)
    _write_all(dict(files), folder, overwrite)
    return results.summary


def _write_all(
    files: dict[str, Callable[[Path], object]], folder: str | PathLike[str], overwrite: bool
) -> None:
    """A failure on the way leaves the folder's files as they were."""
    place = Place.of(folder)
    if not place.is_local:
        raise ChibiError(f"{folder}: exports are written to a local folder")
    for target in (Path(place.path, name) for name in files):
        if target.is_dir() or (target.exists() and not overwrite):
            raise ChibiError(f"{target} already exists: choose another folder, or overwrite")
    place.make_folder()
    with place.writing(), TemporaryDirectory(".partial", ".chibi-", place.path) as drafts:
        for name, write in files.items():
            Path(drafts, name).parent.mkdir(exist_ok=True)
            write(Path(drafts, name))
        for name in files:
            Path(place.path, name).parent.mkdir(exist_ok=True)
            Path(drafts, name).replace(Path(place.path, name))


def _mark(results: Results) -> dict[str, Any]:
    summary = results.summary
    cards: dict[str, Any] = {
        "CONVERGE": (summary.converged, "whether the chains had converged"),
        "NDRAWS": (summary.chains * summary.draws, "posterior draws in the run"),
        "DETECTED": (summary.detected, "whether the data show a source"),
    }
    if not summary.detected:
        limit = (
            summary.flux_limit_jy,
            f"[Jy] upper limit, {summary.flux_limit_confidence:.0%} confidence",
        )
        return cards | {"FLUXLIM": limit, "COMMENT": "NOT DETECTED: no image is measured."}
    return cards if summary.converged else cards | {"COMMENT": "This run has NOT CONVERGED."}


@dataclass(frozen=True)
class _Images:
    """The FITS files at one resolution."""

    results: Results
    beam: Beam | None

    @property
    def _tag(self) -> str:
        return "_restored" if self.beam else ""

    @property
    def _grid(self) -> Grid:
        return self.results.grid(self.beam)

    @property
    def _unit(self) -> str:
        return "Jy/beam" if self.beam else FLUX_UNIT

    def maps(self) -> Iterator[_File]:
        run = self.results.run
        reference = run.reference_frequency
        bands = {f"band{n + 1}": each for n, each in enumerate(run.frequencies)}
        for name, frequency in ({"intensity": reference} | bands).items():
            yield from self._pair(name, partial(self._intensity, frequency), self._unit, frequency)
        yield self._map(
            f"intensity{self._tag}_log10_std",
            lambda: self.results.image(beam=self.beam).log10.deviation,
            unit="",
        )
        for term, each in enumerate(run.model.maps, start=1):
            moments = partial(self.results.term, term, self.beam)
            yield from self._pair(each.name, moments, each.unit, reference)
            yield self._map(
                f"{each.name}{self._tag}_masked", partial(self._masked, term), each.unit
            )

    def _intensity(self, frequency: float) -> Moments:
        self.results.average_bands(self.beam)
        return self.results.image(frequency, self.beam).linear

    def _masked(self, term: int) -> HostArray:
        mean = self.results.term(term, self.beam).mean
        return np.where(self.results.constrained(term, self.beam), mean, np.nan)

    def _pair(
        self, name: str, moments: Callable[[], Moments], unit: str, frequency: float
    ) -> Iterator[_File]:
        yield self._map(f"{name}{self._tag}_mean", lambda: moments().mean, unit, frequency)
        yield self._map(f"{name}{self._tag}_std", lambda: moments().deviation, unit, frequency)

    def draws(self, count: int) -> Iterator[_File]:
        digits = len(str(self.results.run.draws_done - 1))
        for chain, draw in self.results.spread_out(count):
            pixels = partial(self.results.draw, chain, draw, beam=self.beam)
            yield self._map(
                f"draws{self._tag}/chain{chain}_draw{draw:0{digits}}", pixels, self._unit
            )

    def cubes(self, frequencies: list[float]) -> Iterator[_File]:
        @cache
        def planes(part: str) -> HostArray:
            with np.errstate(all="ignore"):
                images = self.results.images(frequencies, self.beam)
            found = np.stack([getattr(each.linear, part) for each in images])
            if not np.isfinite(found).all():
                raise ChibiError("the spectra overflow this far from the bands: ask for less")
            return found

        def plane(part: str, index: int) -> HostArray:
            return np.asarray(planes(part)[index])

        def write(part: str, path: Path) -> None:
            write_cube(
                path, self._shown(planes(part)), self._grid, frequencies, **self._facts(self._unit)
            )

        digits = len(str(len(frequencies)))
        for ending, part in ("mean", "mean"), ("std", "deviation"):
            yield f"cube{self._tag}_{ending}.fits", partial(write, part)
            # CASA reads no uneven frequency axis, but it can join single maps into one.
            for n, frequency in enumerate(() if is_even(frequencies) else frequencies):
                name = f"cube{self._tag}_planes/plane{n + 1:0{digits}}_{ending}"
                yield self._map(name, partial(plane, part, n), self._unit, frequency)

    def _map(
        self, name: str, pixels: Callable[[], HostArray], unit: str, frequency: float | None = None
    ) -> _File:
        run = self.results.run
        at = frequency or run.reference_frequency
        return f"{name}.fits", lambda path: write_image(
            path, self._shown(pixels()), self._grid, frequency=at, **self._facts(unit)
        )

    def _shown(self, pixels: HostArray) -> HostArray:
        """With no source the draws are the prior's, and a viewer would not show a header's mark."""
        return pixels if self.results.summary.detected else np.full_like(pixels, np.nan)

    def _facts(self, unit: str) -> dict[str, Any]:
        cards = _mark(self.results)
        if beam := self.beam:
            sizes = {"BMAJ": beam.major, "BMIN": beam.minor, "BPA": beam.angle}
            cards |= {key: math.degrees(size) for key, size in sizes.items()}
        return {"unit": unit, "cards": cards, **facts_of(self.results.run.observed[0])}


def _frequencies(results: Results, given: Quantity, grid: Grid) -> list[float]:
    found: set[float] = set()
    for each in listed(given):
        match each.split(":") if isinstance(each, str) else [each]:
            case [first, last, count]:
                planes = whole_number(count, "the number of planes", 2, MAX_PLANES)
                found.update(np.linspace(results.frequency(first), results.frequency(last), planes))
            case [frequency]:
                found.add(results.frequency(frequency))
            case _:
                raise ChibiError(f"a range is FIRST:LAST:PLANES, such as 8GHz:15GHz:8, not {each}")
    most = min(MAX_PLANES, MAX_CUBE_NUMBERS // grid.size)
    if not 0 < len(found) <= most:
        raise ChibiError(f"a cube on this grid has 1 to {most} planes, not {len(found)}")
    return sorted(map(float, found))


def _records(results: Results) -> Iterator[_File]:
    yield _bytes("summary.json", lambda: json.dumps(results.summary.to_json(), indent=2).encode())
    yield _bytes("settings.toml", lambda: run_settings(results.run).encode())
    if results.run.model.gains:
        yield _bytes("gains.csv", partial(_gain_table, results))


def _bytes(name: str, contents: Callable[[], bytes]) -> _File:
    return name, lambda path: path.write_bytes(contents())


def _gain_table(results: Results) -> bytes:
    gains = posterior_gains(results)
    scales = mean_scalars(results.run).get("flux_scale", np.ones(len(results.run.frequencies)))
    return table_csv(
        {
            "frequency_hz": np.array(results.run.frequencies)[gains.sites.band],
            "mjd": gains.sites.time,
            "station": gains.sites.station.tolist(),
            "amplitude": gains.amplitude,
            "amplitude_std": gains.amplitude_std,
            "phase_deg": np.degrees(gains.phase),
            "phase_std_deg": np.degrees(gains.phase_std),
            "is_reference": gains.is_reference,
            "flux_scale": scales[gains.sites.band],
            "converged": np.full(len(gains.phase), results.summary.converged),
        }
    )


def _visibilities(results: Results) -> Iterator[_File]:
    if not all(band.has_stations for band in results.run.observed[0]):
        raise ChibiError("UVFITS needs stations, and this run's data have none")
    bands = cache(partial(self_calibrated, results))

    def write(band: int, path: Path) -> None:
        write_uvfits(path, bands()[band], cards=_mark(results))

    for band in range(len(results.run.frequencies)):
        yield f"band{band + 1}_selfcal.uvfits", partial(write, band)


def _measurements(
    results: Results, regions: Regions, ridge: bool | Sequence[Quantity], beam: Beam | str
) -> Iterator[_File]:
    if ridge:
        line = partial(measure_ridge, results, beam=beam, through=() if ridge is True else ridge)
        yield _bytes("ridge.csv", lambda: _csv(line()))
    if len(regions):
        region_weights(regions, results.run.grid)  # Refuses a bad one before any is written.
        yield _bytes("regions.csv", lambda: _csv(measure_regions(results, regions, beam=beam)))


def _csv(table: xarray.Dataset) -> bytes:
    names = [*table.coords, *table.data_vars]
    return table_csv({str(name): table[name].values for name in names})
