"""Small runs that every later release must open whole, one for each format version.

    python -m tests.io.stored_runs

makes the one for this format. Once a release has carried it, it is never made again.
format1_stopped.zip holds one run of format 1 as it stood in its warm-up and after four draws, with
what its own release read from each.
"""

import hashlib
import json
import shutil
import tempfile
import zipfile
from contextlib import chdir
from dataclasses import fields
from pathlib import Path

import numpy as np

from chibi_fn import Grid, open_run, write_image
from chibi_fn.backend import Backend
from chibi_fn.execution.segment import posterior_of
from chibi_fn.images.grid import UAS
from chibi_fn.io.run.description import VERSION
from chibi_fn.io.run.observed import OBSERVED
from chibi_fn.model.piece import _BUILT_IN
from scenes.runs import advance, new_run

FOLDER = Path(__file__).parent / "stored"
MANY_PIECES = {
    "template": "image+gaussian",
    "mean_image": "mean.fits",
    "law": "self-absorbed:turnover=250GHz",
    "large_scale": "100uas",
    "total_flux": {"200GHz": "1.2+-0.1"},
    "prior": {"flux": "log-normal:0.9,0.2", "sigma[0]": "log-normal:0.2,0.3"},
    "gain_prior": {"B": 0.4},
    "gain_timescale": "2h",
    "phase_transfer": True,
    "centring": "pin",
}


def digest(values):
    return [list(values.shape), hashlib.sha256(values.astype("<c16").tobytes()).hexdigest()[:16]]


def built_in_fields():
    """A run names pieces and their fields, so none can be renamed without a new format."""
    return {name: [each.name for each in fields(kind)] for name, kind in _BUILT_IN.items()}


def newest_gradient(run):
    """At the first batch's checkpoint. It shows what the model, and each coordinate, means."""
    return posterior_of(run, Backend())(run.checkpoints.load(0).position.astype(float))[1]


def make():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        grid = Grid.square(16, 100 * UAS)
        blob = np.exp(-(grid.x**2 + 2 * grid.y[:, None] ** 2) / (25 * UAS) ** 2)
        write_image("mean.fits", blob, grid)
        path = new_run(Path(folder, "run.zarr"), **MANY_PIECES)
        Path("mean.fits").unlink()
        for batch in 0, 1:
            advance(path, batch, seconds=np.inf)
        run = open_run(path)
        bands, segments = run.observed
        expected = {
            "draws": {name: digest(run.read_all(name)) for name in run.drawn},
            "data": [
                {name: digest(getattr(band, name)) for name in (*OBSERVED, "visibility")}
                for band in bands
            ],
            "segments": [digest(each) for each in segments],
            "settings": run.description.attributes(),
            "pieces": built_in_fields(),
            "gradient": newest_gradient(run).tolist(),
        }
        Path(folder, "expected.json").write_text(json.dumps(expected))
        with zipfile.ZipFile(FOLDER / f"format{VERSION}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
                archive.write(file, file.relative_to(folder))


def unpack(archive, folder):
    """The run's path, and what was read from it when it was made."""
    shutil.unpack_archive(archive, folder)
    return folder / "run.zarr", json.loads((folder / "expected.json").read_text())


if __name__ == "__main__":
    make()
