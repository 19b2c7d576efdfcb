"""Check what astropy, CASA, eht-imaging and radio-beam read from each kind of FITS map.

    python -m benchmarks.other_tools_maps [RUN.zarr] [--peers PYTHON]

PYTHON has casatools, casadata, ehtim and radio-beam, and need not have chibi_fn. Without a run, a
small jet is imaged on a field that is off centre. It exits with 1 if any tool misreads a file.
"""

import argparse
import contextlib
import io
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCES = {
    "position": 1e-3,  # Pixels, of the brightest one on the sky.
    "flux": 1e-4,  # Relative, as are the next two.
    "beam": 1e-6,
    "frequency": 1e-9,
    "mjd": 1e-5,  # Days.
}


def small_jet(folder):
    from scenes.jets import imaged, observed

    knots = [(0, 0, 0.5, 1.0), (-2, -1.5, 0.8, 0.4)]
    bands = [observed(knots, each, 0, scans=4, sigma=0.02, longest=2.6e8) for each in (8e9, 15e9)]
    field = {"fov": "6mas,4.5mas", "pixels": (20, 15), "centre": "-1.3mas,-0.9mas"}
    return imaged(folder / "jet.zarr", bands, **field, chains=1, warmup=40, draws=10)


def truth(pixels, grid, facts, frequency, *, beam=None, flux=None):
    """Radians, jansky and hertz."""
    row, column = np.unravel_index(np.nanargmax(pixels), grid.shape)
    return {
        "centre": [facts["ra"], facts["dec"]],
        "pixel": grid.dx,
        "position": [grid.x[column], grid.y[row]],
        "flux": flux,
        "beam": beam and [beam.major, beam.minor, beam.angle],
        "frequency": frequency,
        "mjd": facts["mjd"],
    }


def exported(run, folder):
    """The name of each file, and what it should hold."""
    import chibi_fn
    from chibi_fn.io.fits.maps import facts_of

    results = chibi_fn.open_results(run)
    facts, (low, *_) = facts_of(results.run.observed[0]), results.run.frequencies
    reference, planes = results.run.reference_frequency, [low, 1.005 * low, 1.02 * low]
    uneven, even = (",".join(f"{each!r}Hz" for each in some) for some in (planes, planes[:2]))
    for name, beam, cube in ("raw", None, even), ("restored", results.beam(), uneven):
        chibi_fn.export(results, folder / name, beam=beam, cube=cube, draws=1)
        grid, tag = results.grid(beam), "_restored" if beam else ""

        def image(frequency, beam=beam, grid=grid):
            mean, flux = (results.image(frequency, each).linear.mean for each in (beam, None))
            return truth(mean, grid, facts, frequency, beam=beam, flux=flux.sum())

        yield f"{name}/intensity{tag}_mean.fits", image(reference)
        yield f"{name}/band1{tag}_mean.fits", image(low)
        yield f"{name}/cube{tag}_mean.fits", image(low) | {"planes": planes[: 3 if beam else 2]}
        if beam:
            yield f"{name}/cube{tag}_planes/plane3_mean.fits", image(planes[2])
        ((chain, draw),) = results.spread_out(1)
        pixels, flux = results.draw(chain, draw, beam=beam), float(results.draw(chain, draw).sum())
        (path,) = (folder / name / f"draws{tag}").iterdir()
        yield path.relative_to(folder), truth(pixels, grid, facts, reference, beam=beam, flux=flux)
        maps = {f"intensity{tag}_std": results.image(beam=beam).linear.deviation}
        maps[f"intensity{tag}_log10_std"] = results.image(beam=beam).log10.deviation
        for term, each in enumerate(results.run.model.maps, start=1):
            maps[f"{each.name}{tag}_mean"] = mean = results.term(term, beam).mean
            if (shown := results.constrained(term, beam)).any():
                maps[f"{each.name}{tag}_masked"] = np.where(shown, mean, np.nan)
        for stem, pixels in maps.items():
            yield f"{name}/{stem}.fits", truth(pixels, grid, facts, reference, beam=beam)


def points(folder):
    """On odd, even and oblong grids, off centre by parts of a pixel and by more than the field."""
    import chibi_fn

    facts, step = {"ra": 6.2, "dec": -1.1, "mjd": 57854.3}, 1e-10
    for nx, ny, east, north in (32, 32, 0, 0), (33, 47, 0, 0), (32, 47, 7.3, -3.1), (9, 8, 90, 50):
        grid = chibi_fn.Grid(nx, ny, step, step, east * step, north * step)
        pixels, name = np.zeros(grid.shape), f"point_{nx}x{ny}.fits"
        pixels[2, 6] = 1.5
        chibi_fn.write_image(folder / name, pixels, grid, frequency=230e9, **facts)
        yield name, truth(pixels, grid, facts, 230e9, flux=1.5)


def offset(ra, dec, centre):
    return np.array([math.remainder(ra - centre[0], math.tau) * math.cos(dec), dec - centre[1]])


def in_astropy(path, expected):
    from astropy.io import fits
    from astropy.time import Time
    from astropy.wcs import WCS

    with fits.open(path) as parts:
        header, (planes,) = parts[0].header, parts[0].data
        world = WCS(header, parts, key="F" if "CTYPE3F" in header else " ")
        row, column = np.unravel_index(np.nanargmax(planes[0]), planes[0].shape)
        ra, dec, frequencies, _ = world.wcs_pix2world(column, row, np.arange(len(planes)), 0, 0)
    return {
        "position": offset(*np.radians([ra[0], dec[0]]), expected["centre"]),
        "frequency": frequencies,
        "mjd": Time(header["DATE-OBS"]).mjd,
    }


def in_casa(path, expected):
    import casatools

    image = casatools.image()
    image.open(str(path))
    nx, ny, planes, _ = image.shape()
    first = image.statistics(region=casatools.regionmanager().box([0] * 4, [nx - 1, ny - 1, 0, 0]))
    ra, dec, *_ = image.toworld(first["maxpos"])["numeric"]
    spectrum = image
    if "Frequency" not in image.coordsys().names():  # An uneven cube, as the manual joins it.
        maps = sorted(map(str, path.parent.glob("cube*_planes/*_mean.fits")))
        spectrum = image.imageconcat("", maps, relax=True)
    found = {
        "position": offset(ra, dec, expected["centre"]),
        "flux": first["sum"][0] if image.brightnessunit() == "Jy/pixel" else math.nan,
        "beam": math.nan,
        "frequency": [spectrum.toworld([0, 0, n, 0])["numeric"][2] for n in range(planes)],
        "mjd": image.coordsys().epoch()["m0"]["value"],
    }
    if beam := image.restoringbeam():
        major, minor, angle = (beam[key]["value"] for key in ("major", "minor", "positionangle"))
        found["beam"] = np.radians([major / 3600, minor / 3600, angle])
    if image.brightnessunit() == "Jy/beam":
        found["flux"] = first["sum"][0] / image.beamarea()["pixels"]
    image.close()
    return found


def in_ehtim(path, expected):
    import ehtim

    image = ehtim.image.load_fits(str(path))
    flux, brightest = image.total_flux(), np.nanargmax(image.imvec)
    image.imvec = 1.0 * (np.arange(image.imvec.size) == brightest)
    middle = offset(*np.radians([15 * image.ra, image.dec]), expected["centre"])
    return {
        "position": middle + image.centroid(),
        "flux": flux,
        "frequency": image.rf,
        "mjd": image.mjd + image.time / 24,
    }


def in_radio_beam(path, expected):
    from radio_beam import Beam

    if not expected["beam"]:
        return {}
    beam = Beam.from_fits_header(str(path))
    return {"beam": [each.to_value("rad") for each in (beam.major, beam.minor, beam.pa)]}


def errors(found, expected):
    for name, value in found.items():
        wanted = expected[name]
        if name == "frequency" and np.size(value) > 1:
            wanted = expected["planes"]
        if wanted is not None:
            scale = {"position": expected["pixel"], "mjd": 1.0}.get(name, wanted)
            yield name, float(np.abs(np.subtract(value, wanted) / scale).max())


def configure_casa(folder):
    """It would otherwise try to download its tables."""
    import casadata

    settings = {"measurespath": casadata.datapath, "cachedir": str(folder)}
    settings |= {"logfile": str(folder / "casa.log")}
    settings |= {"measures_auto_update": False, "data_auto_update": False}
    (folder / "casa.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    os.environ["CASASITECONFIG"] = str(folder / "casa.py")


def open_all(folder):
    configure_casa(folder)
    files, failures = json.loads((folder / "expected.json").read_text()), 0
    tools = {"astropy": in_astropy, "CASA": in_casa, "eht-imaging": in_ehtim}
    for tool, read in (tools | {"radio-beam": in_radio_beam}).items():
        worst = {}
        for name, expected in files.items():
            with contextlib.redirect_stdout(io.StringIO()):
                found = read(folder / name, expected)
            for what, error in errors(found, expected):
                worst[what] = max(worst.get(what, 0.0), error)
                if not error <= TOLERANCES[what]:
                    failures += 1
                    print(f"WRONG: {tool} misreads the {what} of {name} by {error:.2g}")
        print(f"{tool:12} worst errors:", ", ".join(f"{k} {v:.1g}" for k, v in worst.items()))
    print(f"{len(files)} files, {failures} misreadings")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--open", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.open:
        return min(open_all(given.open), 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [*exported(given.run or small_jet(folder), folder), *points(folder)]
        (folder / "expected.json").write_text(json.dumps({str(k): v for k, v in files}))
        command = [given.peers, "-m", "benchmarks.other_tools_maps", "--open", name]
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
