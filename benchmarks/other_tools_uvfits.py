"""Check what CASA, eht-imaging and pyuvdata read from each kind of UVFITS file that we write.

    python -m benchmarks.other_tools_uvfits [RUN.zarr] [--peers PYTHON]

PYTHON has casatools, casadata, ehtim and pyuvdata, and need not have chibi_fn. The files are
simulations, averages, and the self-calibrated data of the run, or else of a small one that is made
here. It exits with 1 if any tool misreads a file.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

LIGHT = 299_792_458.0
TOLERANCES = {
    **dict.fromkeys(("uv", "visibility", "sigma", "integration", "bandwidth"), 1e-5),  # Relative.
    "time": 0.01,  # Seconds.
    "centre": 1e-10,  # Radians.
    "positions": 0.01,  # Metres.
}


def simulated(array, frequencies, target, integration=None):
    """A point source off centre, whose phases show any mistake of sign. An IF per frequency."""
    from chibi_fn.simulate import Schedule, coverage

    schedule = Schedule(duration=4 * 3600.0, scan_every=3600.0, integration=integration)
    band = coverage(array, frequencies[0], target=target, schedule=schedule, bandwidth=16e6)
    factor = np.tile(frequencies, len(band)) / frequencies[0]
    band = band.take(np.repeat(np.arange(len(band)), len(frequencies)))
    band = replace(band, **{n: getattr(band, n) * factor for n in ("u", "v", "w", "frequency")})
    turns = (band.u + 2 * band.v) / band.baseline_length.max()
    return replace(band, visibility=np.exp(2j * np.pi * turns))


def write_all(run, folder):
    """Each file, and beside it the rows that it should hold."""
    import chibi_fn

    raw = simulated("VLBA", 8.1e9 + 16e6 * np.arange(2), "OJ287", integration=60.0)
    wide = simulated("VLBA", [8.1e9, 8.116e9, 8.2e9, 8.216e9], "OJ287", integration=60.0)
    uneven = np.random.default_rng(0).uniform(0.5, 2, len(wide))
    bands = {
        "eht": simulated("EHT2017", [230e9], "SgrA"),
        "space": simulated("BHEX", [230e9], "M87"),
        "two_ifs": raw,
        "averaged": chibi_fn.average(raw),
        "averaged_wide": chibi_fn.average(replace(wide, sigma=wide.sigma * uneven)),
    }
    for name, band in bands.items():
        chibi_fn.write_uvfits(folder / f"{name}.uvfits", band)
    if run is None:
        run = folder / "run.zarr"
        sampler = {"chains": 1, "warmup": 20, "draws": 6, "workers": 1, "progress": False}
        chibi_fn.image(raw, run, fov="6mas", pixels=12, noise=0.05, average="scan", **sampler)
    chibi_fn.export(run, folder / "export", uvfits=True)
    for number, band in enumerate(chibi_fn.self_calibrated(run), 1):
        name = f"band{number}_selfcal"
        (folder / "export" / f"{name}.uvfits").rename(folder / f"{name}.uvfits")
        bands[name] = band
    for name, band in bands.items():
        np.savez(folder / name, **expected(band.canonical()))


def expected(band):
    names = np.array(band.stations)
    rows = ("visibility", "sigma", "time", "frequency", "integration", "bandwidth")
    return {
        **{name: np.broadcast_to(getattr(band, name), len(band)) for name in rows},
        "first": names[band.station1],
        "second": names[band.station2],
        "uv": band.u + 1j * band.v,
        "centre": [band.ra, band.dec],
        "names": names,
        "positions": band.positions,
    }


def cells(is_usable, **columns):
    """A row for each usable cell, from columns that broadcast to `[row, channel]`."""
    return {n: np.broadcast_to(each, is_usable.shape)[is_usable] for n, each in columns.items()}


def with_casa(path):
    import casatools

    def columns(table, *names):
        tool = casatools.table(f"{path}.ms/{table}")
        found = [tool.getcol(name) for name in names]
        tool.close()
        return found

    importer = casatools.ms()
    importer.fromfits(f"{path}.ms", str(path))
    importer.close()
    data, weight, flag = (each[:, 0] for each in columns("", "DATA", "WEIGHT_SPECTRUM", "FLAG"))
    uvw, time, exposure = columns("", "UVW", "TIME", "EXPOSURE")
    first, second, window = columns("", "ANTENNA1", "ANTENNA2", "DATA_DESC_ID")
    frequency, width = (
        each[0, window] for each in columns("SPECTRAL_WINDOW", "CHAN_FREQ", "CHAN_WIDTH")
    )
    # CASA calls an antenna by its number, and the place where it stands by the file's name.
    names, positions = columns("ANTENNA", "STATION", "POSITION")
    return cells(
        ~flag[0],
        first=names[first],
        second=names[second],
        time=time / 86400,
        frequency=frequency,
        uv=(uvw[0] + 1j * uvw[1]) * frequency / LIGHT,
        visibility=data.mean(axis=0),
        sigma=weight.sum(axis=0) ** -0.5,
        integration=exposure,
        bandwidth=width,
    ) | {
        "centre": columns("FIELD", "PHASE_DIR")[0].ravel(),
        "names": names,
        "positions": positions.T,
    }


def with_ehtim(path):
    import ehtim
    from astropy.io import fits

    # It takes a file as one frequency, so each IF is read alone and its u and v are rescaled.
    parts = []
    for number, offset in enumerate(np.ravel(fits.getdata(path, "AIPS FQ")["IF FREQ"])):
        read = ehtim.obsdata.load_uvfits(str(path), IF=number)
        rows = read.data
        parts.append(
            cells(
                np.ones(len(rows), bool),
                first=rows["t1"],
                second=rows["t2"],
                time=read.mjd + rows["time"] / 24,
                frequency=read.rf + offset,
                uv=(rows["u"] + 1j * rows["v"]) * (1 + offset / read.rf),
                visibility=rows["vis"],
                sigma=rows["sigma"],
                integration=rows["tint"],
                bandwidth=read.bw / fits.getval(path, "NAXIS5"),
            )
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} | {
        "centre": np.radians([15 * read.ra, read.dec]),
        "names": read.tarr["site"],
        "positions": np.column_stack([read.tarr[axis] for axis in "xyz"]),
    }


def with_pyuvdata(path):
    from astropy.utils import iers
    from pyuvdata import UVData

    iers.conf.auto_download = False
    read = UVData.from_file(path, file_type="uvfits")
    array, (centre,) = read.telescope, read.phase_center_catalog.values()
    names = dict(zip(array.antenna_numbers, array.antenna_names, strict=True))
    origin = [each.to_value("m") for each in array.location.geocentric]
    # Its baselines point the other way, so it negates u and v and conjugates the data.
    uv = -(read.uvw_array[:, :1] + 1j * read.uvw_array[:, 1:2]) * read.freq_array / LIGHT
    return cells(
        ~read.flag_array[..., 0],
        first=np.array([[names[each]] for each in read.ant_1_array]),
        second=np.array([[names[each]] for each in read.ant_2_array]),
        time=read.time_array[:, None] - 2400000.5,
        frequency=read.freq_array,
        uv=uv,
        visibility=read.data_array.mean(axis=2).conj(),
        sigma=read.nsample_array.sum(axis=2) ** -0.5,
        integration=read.integration_time[:, None],
        bandwidth=read.channel_width,
    ) | {
        "centre": [centre["cat_lon"], centre["cat_lat"]],
        "names": np.array(array.antenna_names),
        "positions": array.antenna_positions + origin,
    }


def in_order(rows):
    """With each baseline's stations in order of name, and the rows in one order."""
    is_swapped = rows["first"] > rows["second"]
    pair = np.sort([rows["first"], rows["second"]], axis=0)
    seconds = (rows["time"] - rows["time"].min()) * 86400
    order = np.lexsort([rows["frequency"], np.round(seconds + 0.123), *pair])
    return {
        **{name: rows[name][order] for name in ("sigma", "integration", "bandwidth")},
        "pair": pair[:, order],
        "time": rows["time"][order] * 86400,
        "uv": np.where(is_swapped, -rows["uv"], rows["uv"])[order],
        "visibility": np.where(is_swapped, rows["visibility"].conj(), rows["visibility"])[order],
        "centre": np.exp(1j * np.asarray(rows["centre"])),
        "positions": rows["positions"][np.argsort(rows["names"])],
    }


def mistakes(found, wanted):
    found, wanted = in_order(found), in_order(wanted)
    if not np.array_equal(found["pair"], wanted["pair"]):
        return ["the rows' stations"]
    for rows in found, wanted:
        rows["bandwidth"] = np.median(rows["bandwidth"])  # A file has one for each IF.
    errors = {name: np.abs(found[name] - wanted[name]) for name in TOLERANCES}
    for name in "uv", "visibility", "sigma", "integration", "bandwidth":
        errors[name] = errors[name] / np.where(wanted[name], np.abs(wanted[name]), 1)
    return [f"{n} by {np.max(e):.2g}" for n, e in errors.items() if not np.max(e) <= TOLERANCES[n]]


def open_all(folder):
    from other_tools_maps import configure_casa

    configure_casa(folder)
    os.chdir(folder)
    tools, failures = {"CASA": with_casa, "eht-imaging": with_ehtim, "pyuvdata": with_pyuvdata}, 0
    lines = [f"| File | {' | '.join(tools)} |", "|---|---|---|---|"]
    for path in sorted(folder.glob("*.uvfits")):
        results = []
        for read in tools.values():
            with (
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                try:
                    wrong = mistakes(read(path), dict(np.load(path.with_suffix(".npz"))))
                except Exception as error:
                    wrong = [repr(error)]
            failures += bool(wrong)
            results.append(f"WRONG: {', '.join(wrong)}" if wrong else "right")
        lines.append(f"| {path.stem} | {' | '.join(results)} |")
    print("\n".join(lines))
    return int(failures > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?")
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--open", type=Path, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.open:
        return open_all(settings.open)
    with tempfile.TemporaryDirectory() as folder:
        write_all(settings.run, Path(folder))
        return subprocess.call([settings.peers, __file__, "--open", folder])


if __name__ == "__main__":
    sys.exit(main())
