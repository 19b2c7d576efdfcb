"""The imaging cases that the benchmarks time. docs/speed.md says where their files come from."""

from pathlib import Path

from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan

_NO_TRIAL = {"preset": "paper", "flux_error": 0.05, "noise_scale": 1.0, "centring": "centroid"}
_RING = _NO_TRIAL | {
    "fov": "150uas",
    "flux": 0.6,
    "noise": 0.02,
    "uv_min": "0.1Glambda",
    "mean_fwhm": "50uas",
    "gain_prior": {"LM": 1.0, "*": 0.2},
    "pixel_shape": "bspline",
    "alpha_offset_prior": 0.0,
    "flux_error": 0.0,
    "average": "scan",
}
_JET = _NO_TRIAL | {"flux": 2.45, "noise": 0.005, "average": "scan", "gain_prior": {"*": 0.2}}
CASES = {
    "ring48": ("m87_2017/*_101_*.uvfits", _RING | {"pixels": 48}),
    "ring64": ("m87_2017/*_101_*.uvfits", _RING | {"pixels": 64}),
    "ring48-096": ("m87_2017/*_096_*.uvfits", _RING | {"pixels": 48}),
    "jet": ("oj287/*.[xu]1.*.uvf", _JET | {"fov": "16mas", "pixels": 128, "mean_fwhm": "1.6mas"}),
    "paper": ("oj287/*.[xu]1.*.uvf", _JET | {"fov": "20mas", "pixels": 256, "mean_fwhm": "2mas"}),
    "large": (
        "oj287/*.uvf",
        _JET | {"fov": "40mas", "pixels": 512, "mean_fwhm": "4mas", "average": "none", "order": 1},
    ),
    "hltau": (
        "formats/HLTau*.uvfits",
        _NO_TRIAL
        | {"fov": "2.4arcsec", "pixels": 512, "average": "none", "uv_min": "0lambda"}
        | {"gains": False, "flux": 0.8, "flux_prior": 1.0, "noise": 0.01, "mean_fwhm": "1.2arcsec"},
    ),
}
TIMED_CASES = ("ring48", "ring64", "jet", "paper", "large", "hltau")


def files_of(case, data):
    files = sorted(Path(data).glob(CASES[case][0]))
    if not files:
        raise SystemExit(f"{data} holds no {CASES[case][0]}")
    return files


def plan_of(case, data, **options):
    return make_plan(files_of(case, data), ImagingOptions(**CASES[case][1] | options))
