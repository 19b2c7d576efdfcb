"""How many images of each family get the status `ok`, by template and by REx.

python -m benchmarks.vida_judgement [--each 100] [--seed 0] [FITS, stack or run ...]
"""

import argparse

from chibi_fn.execution.features import measure_images
from chibi_fn.images.catalogue import named_template
from chibi_fn.vida.divergences import bhattacharyya
from chibi_fn.vida.features import OK, RingExtraction, TemplateFit
from scenes.vida_cases import GRID
from scenes.vida_shapes import NAMES, Families

METHODS = {"REx": RingExtraction()} | {
    name: TemplateFit(named_template(name), bhattacharyya)
    for name in ("ring", "gaussian+constant", "disk+constant")
}


def report(label, statuses):
    counts = (str(list(each).count(OK)) for each in statuses)
    print(f"| {label} | {len(statuses[0])} | {' | '.join(counts)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", help="further images, a row for each input")
    parser.add_argument("--each", type=int, default=100, help="images of each family")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"| Source | Images | {' | '.join(METHODS)} |\n|{'---|' * (len(METHODS) + 2)}")
    families = Families(options.each, options.seed)
    for name in NAMES if options.each else ():
        images = getattr(families, name)()
        report(name.replace("_", " "), [method(images, GRID)[0] for method in METHODS.values()])
    for path in options.inputs:
        found = (measure_images(each, path, progress=False, workers=1) for each in METHODS.values())
        report(path, [features.table["status"].values for features in found])


if __name__ == "__main__":
    main()
