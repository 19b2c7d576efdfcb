"""VIDA sections III and IV: features of known sources, measured over the draws of our images.

Each source is seen with the EHT's coverage of 2017 and unknown gains. With --data that is the real
coverage of April 11, and a GRMHD snapshot joins the sources; otherwise it is simulated. A true
value is the same measurement of the true image.
"""

import numpy as np

import chibi_fn as chibi
from chibi_fn.analysis.comparison import interval_coverage
from chibi_fn.images.grid import UAS
from chibi_fn.images.resample import blur, regrid
from chibi_fn.reporting.plots.sky import show_map
from chibi_fn.simulate import coverage, observe
from examples.common import vida_sources
from examples.common.experiment import main
from examples.common.known_sky import GAIN_ERRORS, PAPERS_MODEL
from examples.common.pictures import panels
from examples.common.vida_sources import GRID
from examples.common.views import some_draws

FLUX = 0.6
FIELD = {"fov": "128uas", "mean_fwhm": "50uas", "flux": FLUX}
QUICK, FULL = {"pixels": 24, "noise": 0.05}, {"pixels": 32, "noise": 0.02}
FEATURES = {
    "ring": ("diameter_uas", "width_uas", "slash", "slash_angle_deg"),
    "disk+constant": ("diameter_uas",),
    "double": (
        *("gaussian1_fwhm_uas", "gaussian2_fwhm_uas", "gaussian2_separation_uas"),
        *("gaussian1_flux_fraction", "gaussian2_flux_fraction"),
    ),
}


def sources(experiment):
    """Each name's image and template."""
    found = {
        "Ring 150°": (vida_sources.crescent(150), "ring"),
        "Ring 180°": (vida_sources.crescent(180), "ring"),
        "Disk": (vida_sources.disk(), "disk+constant"),
        "Double": (vida_sources.double(), "double"),
    }
    if experiment.data:
        snapshot = chibi.read_image(*experiment.files("images/jason_mad_eofn.fits"))
        # No array of 2017 could see its photon ring, so it gets the blur of the other sources.
        pixels = blur(regrid(snapshot.pixels, snapshot.grid, GRID), GRID, 10 * UAS)
        found["GRMHD"] = vida_sources.unit_flux(pixels), "ring"
    if experiment.quick:
        del found["Ring 180°"]
    return found


def observed(experiment, image):
    rows = coverage("EHT2017", 227e9)
    if experiment.data:
        rows = chibi.average(*chibi.read_uvfits(*experiment.files("m87_2017/*_101_lo_*.uvfits")))
    rows = chibi.select(rows, uv_min=1e8)
    return observe(rows, FLUX * image, GRID, seed=2, **GAIN_ERRORS)


def claim_recovery(experiment, name, draws, truth, features):
    figures, covered = {}, []
    for feature in features:
        values, true = draws[feature], truth[feature][0]
        if feature.endswith("_deg"):
            values = (values - true + 180) % 360 - 180 + true
        figures |= {feature: np.nanmedian(values), f"{feature}_std": np.nanstd(values)}
        figures[f"{feature}_true"] = true
        covered.append(interval_coverage(values[np.isfinite(values)], true, 0.95))
    text = f"{name}: each true value lies in the central 95% of the draws"
    experiment.claim(name, text, all(covered), **figures, measured=np.isfinite(values).sum())


def claim_agreement(experiment, name, vida, rex):
    gap, spread = rex["diameter_uas"] - vida["diameter_uas"], np.nanstd(vida["diameter_uas"])
    text = f"{name}: REx and VIDA agree on the diameter, within VIDA's spread"
    holds = abs(np.nanmedian(gap)) < spread
    experiment.claim(f"{name} agreement", text, holds, rex_minus_vida_uas=np.nanmedian(gap))
    ours, theirs = (np.nanmedian(each["ellipticity"]) for each in (vida, rex))
    text = f"{name}: REx finds a greater ellipticity than VIDA"
    experiment.claim(f"{name} ellipticity", text, theirs > ours, vida=ours, rex=theirs)


def recover(experiment, name, image, template):
    """Image one source, and claim its features."""
    options = PAPERS_MODEL | FIELD | (QUICK if experiment.quick else FULL)
    results = experiment.image(name.strip("°"), observed(experiment, image), **options)
    grid, draws = results.run.grid, some_draws(results, 4 if experiment.quick else 40)
    images = np.concatenate([regrid(image[None], GRID, grid), draws])
    tables = {
        "VIDA": experiment.measure(
            f"{name}, VIDA", chibi.fit_images, images, grid, template=template
        )
    }
    if template == "ring":
        tables["REx"] = experiment.measure(f"{name}, REx", chibi.rex_images, images, grid)
    for method, table in tables.items():
        truth = {column: values[:1] for column, values in table.items()}
        tables[method] = {column: values[1:] for column, values in table.items()}
        claim_recovery(experiment, f"{name}, {method}", tables[method], truth, FEATURES[template])
    if template == "ring":
        claim_agreement(experiment, name, tables["VIDA"], tables["REx"])
    return FLUX * images[0], results.image().linear.mean, grid


def study(experiment):
    found = {n: recover(experiment, n, *source) for n, source in sources(experiment).items()}
    experiment.claim_good_fits()
    figure, axes = panels(2, len(found))
    figure.set_dpi(56)
    for (upper, lower), (name, (truth, mean, grid)) in zip(axes.T, found.items(), strict=True):
        show_map(upper, 1e3 * truth, grid, name, span=(0, 1e3 * truth.max()))
        show_map(lower, 1e3 * mean, grid, "Posterior mean", span=(0, 1e3 * truth.max()))
    return figure


if __name__ == "__main__":
    main(study)
