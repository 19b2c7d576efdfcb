"""What every example shares: its options, its runs, and the record of its claims."""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import chibi_fn as chibi
from chibi_fn.backend import BACKENDS
from chibi_fn.images.text import angle_text
from chibi_fn.vida.features import OK, left_out, left_out_text

QUICK = {"chains": 1, "warmup": 24, "draws": 8}
SAMPLING = "chains", "batch", "warmup", "draws"
POOR_FIT = 1.5
VERDICTS = {True: "Holds", False: "DOES NOT HOLD", None: "Not tested"}


class Claim(NamedTuple):
    text: str
    holds: bool | None
    """None if it was not tested."""
    figures: dict[str, float]


@dataclass
class Experiment:
    name: str
    store: Path
    """The folder of the runs. One that is already there is resumed."""
    quick: bool = False
    separate: bool = True
    """Whether bands are also imaged one by one."""
    data: Path | None = None
    backend: str = "numpy"
    sampling: dict[str, Any] = field(default_factory=dict)
    """Options of `image` that win over the script's."""
    execution: dict[str, Any] = field(default_factory=dict)
    """`max_time`, `scheduler`, `workers` and `progress`."""
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each measurement, how many of its images had each status but `ok`."""

    def files(self, pattern):
        """Real files, from the folder that docs/validation.md describes."""
        if not (found := sorted(self.data.glob(pattern)) if self.data else []):
            raise chibi.ChibiError(f"give --data a folder that holds {pattern}")
        return found

    def image(self, label, inputs, **options):
        """The `Results` of a run, which is entered in the record."""
        path = self.store / f"{self.name}_{label}{'_quick' * self.quick}.zarr".replace(" ", "_")
        if path.exists():
            chibi.resume(path, draws=self.sampling.get("draws"), **self.execution)
        else:
            options = (QUICK if self.quick else {}) | options | self.sampling
            chibi.image(
                inputs, path, preset="paper", backend=self.backend, **options, **self.execution
            )
        results = chibi.open_results(path)
        self.runs[label] = _facts(results)
        return results

    def measure(self, label, method, images, grid, **options):
        """Columns of `fit_images` or `rex_images`, with NaN where the status is not `ok`."""
        execution = {name: value for name, value in self.execution.items() if name != "max_time"}
        with tempfile.TemporaryDirectory(dir=self.store) as folder:
            chibi.write_stack(stack := Path(folder) / "images.zarr", images, grid)
            table = method(stack, backend=self.backend, **options, **execution).table
        statuses = table["status"].values
        if counts := left_out(statuses):
            self.left_out[label] = counts
        numbers = table.drop_vars("status").items()
        return {name: np.where(statuses == OK, column.values, np.nan) for name, column in numbers}

    def claim(self, key, text, holds, **figures):
        holds = None if holds is None else bool(holds)
        self.claims[key] = Claim(text, holds, {k: float(v) for k, v in figures.items()})

    def claim_joint_better(self, key, text, views, score):
        """`score(views)` gives named figures. The way with the smaller first figure is better."""
        ways = {way.lower(): score(views[way]) for way in ("Joint", "Separate") if way in views}
        figures = {f"{way}_{name}": v for way, each in ways.items() for name, v in each.items()}
        joint, *separate = (next(iter(each.values())) for each in ways.values())
        self.claim(key, text, joint < separate[0] if separate else None, **figures)

    def claim_good_fits(self):
        worst = max(max(run["reduced_chi2"]) for run in self.runs.values())
        self.claim("fit", "Every run fits its data", worst < POOR_FIT, worst_reduced_chi2=worst)

    @property
    def converged(self):
        return all(run["converged"] for run in self.runs.values())

    def lines(self):
        for label, run in self.runs.items():
            chi2 = ", ".join(f"{each:.2f}" for each in run["reduced_chi2"])
            yield (
                f"{label}: {run['grid']}; {run['chains']} × {run['draws']} draws; χ² {chi2}; "
                f"R-hat {run['max_rhat'] or np.nan:.2f}, ESS {run['min_ess'] or np.nan:.0f}; "
                f"{'converged' if run['converged'] else 'NOT CONVERGED'}"
            )
        for label, counts in self.left_out.items():
            yield f"{label}: {left_out_text(counts)}"
        for text, holds, figures in self.claims.values():
            yield f"\n{VERDICTS[holds]}: {text}"
            yield from (f"    {name} = {value:.4g}" for name, value in figures.items())
        if not self.converged:
            yield "\nNot every run has converged, so these figures are provisional."

    def save(self, folder, figure):
        """Write NAME.json and NAME.png."""
        claims = {key: claim._asdict() for key, claim in self.claims.items()}
        record = {"quick": self.quick, "backend": self.backend, "runs": self.runs, "claims": claims}
        record["left_out"] = self.left_out
        (folder / f"{self.name}.json").write_text(json.dumps(record, indent=1) + "\n")
        if not self.converged:
            figure.suptitle("NOT CONVERGED", color="firebrick")
        figure.savefig(folder / f"{self.name}.png", dpi=figure.dpi)


def _facts(results):
    grid, summary = results.run.grid, results.summary.to_json()
    field = " × ".join(angle_text(side) for side in (grid.nx * grid.dx, grid.ny * grid.dy))
    kept = "chains draws reduced_chi2 max_rhat min_ess divergences converged failures parameters"
    return {
        "grid": f"{grid.nx} × {grid.ny} pixels over {field}",
        "visibilities": [len(band) for band in results.run.observed[0]],
        **{name: summary[name] for name in kept.split()},
    }


def main(study, arguments=None, **execution):
    """Run `study(experiment)`, which returns its picture, as a command."""
    module = sys.modules[study.__module__]
    parser = _parser(module.__doc__)
    given = parser.parse_args(arguments)
    sampling = {name: value for name in SAMPLING if (value := getattr(given, name)) is not None}
    execution |= {"max_time": given.max_time, "workers": given.workers}
    with tempfile.TemporaryDirectory() as scratch:
        name, store = Path(module.__file__).stem, given.keep or Path(scratch)
        for folder in given.out, store:
            folder.mkdir(parents=True, exist_ok=True)
        experiment = Experiment(
            name,
            store,
            given.quick,
            not given.joint_only,
            given.data,
            given.backend,
            sampling,
            execution,
        )
        try:
            experiment.save(given.out, study(experiment))
        except chibi.ChibiError as error:
            parser.exit(1, f"Error: {error}\n")
    print(*experiment.lines(), sep="\n")
    return experiment


def _parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for NAME.json and NAME.png")
    parser.add_argument("--quick", action="store_true", help="a coarse grid and one short chain")
    parser.add_argument("--joint-only", action="store_true", help="image no band by itself")
    parser.add_argument("--data", type=Path, help="the folder of real files")
    parser.add_argument("--keep", type=Path, help="keep the runs here, and resume those it holds")
    parser.add_argument("--backend", choices=BACKENDS, default="numpy")
    for name in SAMPLING:
        parser.add_argument(f"--{name}", type=int, help="as in chibi image")
    parser.add_argument("--max-time", help="for each run, as 5min")
    parser.add_argument("--workers", type=int)
    return parser
