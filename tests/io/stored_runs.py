"""Small runs that every later release must open whole, one for each format version.

    python -m tests.io.stored_runs

makes the one for this format. Once a release has carried it, it is never made again.
"""

import hashlib
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from chibi_fn import open_run
from chibi_fn.io.run.description import VERSION
from chibi_fn.io.run.observed import OBSERVED
from scenes.runs import advance, new_run

FOLDER = Path(__file__).parent / "stored"


def digest(values):
    return [list(values.shape), hashlib.sha256(values.astype("<c16").tobytes()).hexdigest()[:16]]


def make():
    with tempfile.TemporaryDirectory() as folder:
        path = new_run(Path(folder, "run.zarr"))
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
