"""A user's script, whose pieces are in `__main__`. It samples into RUN, or else resumes that.

python -m tests.execution.users_script RUN
"""

import sys
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace

import chibi_fn as cf
from chibi_fn.execution import segment
from chibi_fn.images.grid import UAS
from scenes.runs import bands

SAMPLER = {"chains": 1, "warmup": 20, "draws": 12, "progress": False}


class ScriptScreen(cf.Sky):
    behind: cf.Sky
    growth: np.ndarray
    """Of its size, at each band."""

    def scalars(self, rows):
        return [cf.Scalar("screen_uas", cf.Prior.log_normal(10, 0.2), "uas")]

    def __call__(self, values, rows):
        width = values["screen_uas"] * (UAS * self.growth[rows.band] * rows.baseline_length)
        return self.behind(values, rows) * array_namespace(width).exp(-3.56 * width**2)


class ScriptField(cf.GaussianField):
    def deviations(self, values, squared):
        sigma, rho = (values[name][..., None, None] for name in ("sigma", "rho"))
        return sigma * (squared + rho**-2) ** -0.6


class ScriptNoise(cf.Likelihood):
    degrees: float

    def __call__(self, values, rows, predicted):
        xp = array_namespace(predicted.chi2)
        return -(self.degrees + 2) / 2 * xp.log1p(predicted.chi2 / self.degrees)


def model():
    grid, mean = cf.Grid.square(8, 100 * UAS), cf.GaussianMean(40 * UAS)
    raster = cf.Raster(grid, 200e9, 1.0, mean, field_prior=ScriptField())
    return cf.Model(ScriptScreen(raster, np.array([1, 4 / 9])), cf.StationGains(), ScriptNoise(8.0))


if __name__ == "__main__":
    segment.SEGMENT_SECONDS = 0.0
    if Path(out := sys.argv[1]).exists():
        cf.resume(out, workers=1, progress=False)
    else:
        cf.sample(model(), bands(), out, workers=1, **SAMPLER)
