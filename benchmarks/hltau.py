"""A short run on ALMA's HL Tau, with no gains: its peak memory, and a picture of the disk.

    python -m benchmarks.hltau DATA OUT [--pixels 192] [--warmup 30] [--draws 10]

The file's weights are not 1/variance. Neighbouring visibilities differ by 29 times what they imply
on long baselines, and by about 5% of the amplitude on short ones.
"""

import argparse
import resource
from pathlib import Path

import matplotlib

import chibi_fn
from scenes.cases import CASES, files_of

SETTINGS = {"fov": "2.2arcsec", "noise_scale": 29, "noise": 0.05, "mean_fwhm": "1arcsec"}
SETTINGS |= {"flux": 0.9, "flux_prior": 0.2, "flux_error": 0.0, "centring": "centroid"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    for name, default in ("pixels", 192), ("warmup", 30), ("draws", 10), ("chains", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = vars(parser.parse_args())
    files, out = files_of("hltau", given.pop("data")), given.pop("out")
    options = CASES["hltau"][1] | SETTINGS | given
    summary = chibi_fn.image(files, out / "hltau.zarr", **options, batch=1, workers=1)
    print(f"reduced χ² {summary.reduced_chi2[0]:.3f}, converged: {summary.converged}")
    for name, who in ("client", resource.RUSAGE_SELF), ("worker", resource.RUSAGE_CHILDREN):
        used = resource.getrusage(who)
        print(f"{name}: peak {used.ru_maxrss * 1024 / 1e6:.0f} MB, {used.ru_utime:.0f} CPU s")
    matplotlib.use("agg")
    picture = chibi_fn.plot_image(out / "hltau.zarr", beam="30mas", log=True)
    picture.figure.savefig(out / "hltau.png", dpi=110)


if __name__ == "__main__":
    main()
