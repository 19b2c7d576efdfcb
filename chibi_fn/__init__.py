"""Bayesian multi-frequency VLBI imaging (CHIBI) and feature extraction (VIDA)."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that the pure layers and `chibi --help` do not pay for Dask or astropy.
_PUBLIC = {
    "ChibiError": "errors",
    "Grid": "images.grid",
    "Observation": "data.observation",
    "image": "workflows.imaging",
    "plan_image": "workflows.forecast",
    "resume": "workflows.imaging",
    "ImagingOptions": "workflows.options",
    "register_law": "model.laws",
    "register_prior": "model.densities",
    "register_template": "model.template_image",
    "SpectralMap": "model.spectrum",
    "open_run": "io.run",
    "summarise": "workflows.summary",
    "open_results": "workflows.results",
    "posterior_maps": "workflows.results",
    "posterior_gains": "workflows.calibration",
    "self_calibrated": "workflows.calibration",
    "measure_regions": "workflows.measurements",
    "measure_ridge": "workflows.measurements",
    "measure_core_shift": "workflows.core_shift",
    "check_fit": "workflows.checks",
    "predict_held_out": "workflows.prediction",
    "choose_model": "workflows.prediction",
    "plot_image": "workflows.figures",
    "plot_uncertainty": "workflows.figures",
    "plot_spectral_map": "workflows.figures",
    "plot_credibility": "workflows.figures",
    "plot_draw": "workflows.figures",
    "plot_ring": "workflows.figures",
    "plot_ridge": "workflows.figures",
    "plot_coverage": "workflows.diagnostics",
    "plot_amplitudes": "workflows.diagnostics",
    "plot_residuals": "workflows.diagnostics",
    "plot_gains": "workflows.diagnostics",
    "plot_trace": "workflows.diagnostics",
    "plot_ring_feature": "workflows.diagnostics",
    "plot_ridge_profile": "workflows.diagnostics",
    "plot_core_shift": "workflows.study_figures",
    "plot_registration": "workflows.study_figures",
    "plot_check": "workflows.study_figures",
    "plot_held_out": "workflows.study_figures",
    "report": "workflows.report",
    "read_settings": "workflows.settings",
    "run_settings": "workflows.settings",
    "export": "workflows.export",
    "add_noise": "data.noise",
    "average": "data.averaging",
    "describe_uvfits": "io.uvfits",
    "read_uvfits": "io.uvfits",
    "select": "data.selection",
    "ArrayPlan": "workflows.array_plan",
    "TemplateSource": "workflows.true_sky",
    "save_simulation": "workflows.simulation",
    "simulate_observations": "workflows.simulation",
    "write_uvfits": "io.uvfits",
    "Shape": "images.shape",
    "Template": "images.template",
    "named_template": "images.catalogue",
    "render": "images.template",
    "read_image": "io.fits_image",
    "write_image": "io.fits_maps",
    "open_stack": "io.stack",
    "write_stack": "io.stack",
    "stack_images": "workflows.stacking",
    "fit_images": "workflows.features",
    "rex_images": "workflows.features",
    "summarise_features": "workflows.feature_report",
    "plot_fit": "workflows.feature_report",
    "plot_distributions": "workflows.feature_report",
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
