"""Compare the default field, or a finished run, with a published CLEAN map of the same data.

python -m benchmarks.clean_maps DATA [SET...] [--runs DIR]

The area is that in which the map exceeds five times its rms. A run in DIR is called SET.zarr.
"""

import argparse
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy.interpolate import RegularGridInterpolator

import chibi_fn
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.images.grid import MAS
from chibi_fn.io.fits_image import read_image
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan

SETS = {
    "0506+056": ("mojave_0506+056/*.uvf", "mojave_0506+056/*.icn.fits"),
    "3C111": ("formats/3C111_W_2014_05_08.uvf", "images/3C111_W_2014_05_08.fits"),
}
SIGNIFICANT, DETECTED, FAINT = 5, 3, 20
"""In units of the map's rms, of our error bar, and of the map's rms."""
NORMAL_MEDIAN = 0.6745


def peak_of(pixels, grid):
    row, column = np.unravel_index(pixels.argmax(), pixels.shape)
    return np.array([grid.y[row], grid.x[column]])


def clean_map(path):
    """The places (y, x) of its significant pixels about its peak, their heights over its rms, that
    rms in Jy/beam, and its beam."""
    image, header = read_image(path), fits.getheader(path)
    beam = Beam(*np.radians([header[card] for card in ("BMAJ", "BMIN", "BPA")]))
    pixels = image.pixels * beam.area / (image.grid.dx * image.grid.dy)
    rms = np.median(np.abs(pixels - np.median(pixels))) / NORMAL_MEDIAN
    row, column = np.nonzero(pixels > SIGNIFICANT * rms)
    places = np.column_stack([image.grid.y[row], image.grid.x[column]])
    return places - peak_of(pixels, image.grid), pixels[row, column] / rms, rms, beam


def field_cells(grid, places):
    offsets = np.abs(places - [grid.y0, grid.x0])
    share = np.mean((offsets <= [grid.ny * grid.dy / 2, grid.nx * grid.dx / 2]).all(axis=1))
    field = f"{grid.nx * grid.dx / MAS:.3g} × {grid.ny * grid.dy / MAS:.3g}"
    return [field, f"{grid.nx} × {grid.ny}", f"{share:.1%}"]


def run_cells(path, places, heights, rms, beam):
    """Through the map's beam, with the two peaks together."""
    averages = Averages(chibi_fn.open_run(path))
    image, grid = averages.image(beam=beam).linear, averages.grid(beam)
    places = places + peak_of(image.mean, grid)
    mean, deviation = (
        RegularGridInterpolator((grid.y, grid.x), each, bounds_error=False)(places)
        for each in (image.mean, image.deviation)
    )
    detected, ratio = mean > DETECTED * deviation, np.nanmedian(deviation[heights < FAINT]) / rms
    return [*field_cells(averages.run.grid, places), f"{detected.mean():.1%}", f"{ratio:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; all by default")
    parser.add_argument("--runs", type=Path, help="a folder of runs; any that it lacks are made")
    given = parser.parse_args()
    if unknown := set(given.sets) - set(SETS):
        parser.error(f"there is no set {min(unknown)}")
    more = " Detected | Faint error bars over the map's rms |" if given.runs else ""
    print(f"| Data | Field, mas | Pixels | In the field |{more}")
    for name in given.sets or SETS:
        data, published = (next(given.data.glob(each)) for each in SETS[name])
        clean = clean_map(published)
        if given.runs:
            if not (run := given.runs / f"{name}.zarr").exists():
                chibi_fn.image([data], run, progress=False)
            cells = run_cells(run, *clean)
        else:
            # The plan puts the core on the phase centre.
            cells = field_cells(make_plan(data, ImagingOptions()).description.model.grid, clean[0])
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
