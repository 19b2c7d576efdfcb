"""How often a fit with no starting values does at least as well as the truth.

python -m benchmarks.vida_reliability [--rings 2000] [--each 40]
"""

import argparse
import time

import numpy as np

from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import UAS
from chibi_fn.images.template import render
from chibi_fn.vida.divergences import named_divergence
from chibi_fn.vida.fit import fit_template
from chibi_fn.vida.target import divergence_between
from scenes.vida_cases import GRID, RING, noisy_rings

DIVERGENCES = "kl", "renyi", "least-squares", "nxcorr"
TEMPLATES = (
    *("gaussian", "disk", "tida-ring", "cosine-ring:1:4", "stretched-ring", "power-law-ring"),
    *("johnson-ring", "spiral", "general-ring+gaussian", "gaussian+gaussian"),
    "gaussian+gaussian+gaussian+gaussian",
)
# By the ending of a parameter's name; lengths in µas. Other angles take any direction.
RANGES = {
    "diameter": (30, 60),
    "relative_width": (0.1, 0.3),
    "width": (6, 14),
    "width1": (0, 2),
    "fwhm": (8, 25),
    "radius": (15, 30),
    "ellipticity": (0, 0.4),
    "slash": (0, 0.6),
    "index": (2, 8),
    "skew": (-0.7, 0.7),
    "pitch": (-0.5, 0.5),
    "extent": (3, 8),
    "fraction": (0.3, 1),
    "angle": (0, 2 * np.pi),
}


def random_images(template, count, random):
    """The template with random parameters, and noise of 1% of its peak."""
    values = {}
    for p, owner in zip(template.parameters, template.owners, strict=True):
        other = (0, 0.2) if p.kind != "position" else np.array([-1, 1]) * (35 if owner else 12)
        ends = next((ends for key, ends in RANGES.items() if p.name.endswith(key)), other)
        unit = UAS if p.kind in ("length", "ripple", "position") else 1
        values[p.name] = random.uniform(*ends, count) * unit
    truth = render(template, values, GRID)
    noise = 0.01 * truth.max(axis=(1, 2), keepdims=True) * random.normal(size=truth.shape)
    return truth + noise, truth


def report(label, images, truth, template, name="bhattacharyya"):
    divergence, start = named_divergence(name), time.process_time()
    blocks = np.array_split(images, -(-len(images) // 64))
    fits = [fit_template(block, GRID, template, divergence) for block in blocks]
    cost = (time.process_time() - start) / len(images)
    reached = np.concatenate([fit.divergence for fit in fits])
    good = reached <= divergence_between(images, truth, divergence)
    converged = sum(fit.converged.sum() for fit in fits)
    print(f"| {label} | {name} | {len(images)} | {good.sum()} | {converged} | {cost * 1e3:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rings", type=int, default=2000)
    parser.add_argument("--each", type=int, default=40, help="images for each other case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Template | Divergence | Images | As good as the truth | Converged | CPU ms each |")
    print("|---|---|---|---|---|---|")
    report("ring", *noisy_rings(options.rings, options.seed), RING)
    for name in DIVERGENCES if options.each else ():
        report("ring", *noisy_rings(options.each, options.seed), RING, name)
    for name in TEMPLATES if options.each else ():
        template = named_template(f"{name}+constant")
        images = random_images(template, options.each, np.random.default_rng(options.seed))
        report(f"{name}+constant", *images, template)


if __name__ == "__main__":
    main()
