"""The sampler's records as bytes: NumPy arrays and JSON in a zip file, with no pickle."""

import io
import json
from typing import Any

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.inference.chain import ChainState
from chibi_fn.inference.chart import Chart, LongWaves
from chibi_fn.inference.compression import Patterns
from chibi_fn.inference.frame import Matcher
from chibi_fn.inference.geometry import Geometry
from chibi_fn.inference.parametric import Parametric
from chibi_fn.inference.warp import Warp
from chibi_fn.io.run import format_1
from chibi_fn.model.sky.fields import Waves
from chibi_fn.sampling.adaptation import Tuner
from chibi_fn.sampling.metric import Diagonal, LowRank

RECORDS: dict[str, Any] = {
    **{"chain": ChainState, "tuner": Tuner, "geometry": Geometry, "parametric": Parametric},
    **{"chart": Chart, "waves": Waves, "warp": Warp, "matcher": Matcher, "long waves": LongWaves},
    **{"diagonal": Diagonal, "low rank": LowRank, "patterns": Patterns},
}
"""Checkpoints hold these names, so the classes are free to move or to be renamed."""
_NAMES = {kind: name for name, kind in RECORDS.items()}


class DamagedRecord(Exception):
    """The bytes are not what `encode` gave."""


class ForeignRecord(Exception):
    """The bytes are whole, and hold a kind of record that this release lacks."""


def encode(record: Any) -> bytes:
    """Host arrays and plain values, in any nest of tuples, dicts and `RECORDS`."""
    arrays: dict[str, HostArray] = {}
    structure = json.dumps(_describe(record, arrays))
    file = io.BytesIO()
    np.savez(file, structure=structure.encode(), allow_pickle=False, **arrays)
    return file.getvalue()


def decode(data: bytes) -> Any:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            arrays = dict(file)
        return _build(json.loads(arrays["structure"].item()), arrays)
    except ForeignRecord:
        raise
    except Exception as error:  # A flipped bit can end in almost any error of zipfile or NumPy.
        raise DamagedRecord from error


def _describe(item: Any, arrays: dict[str, HostArray]) -> Any:
    if isinstance(item, np.ndarray):
        arrays[name := str(len(arrays))] = item
        return {"array": name}
    if hasattr(item, "_fields"):
        return {"record": _NAMES[type(item)], **_describe(item._asdict(), arrays)}
    if isinstance(item, dict):
        return {"fields": {key: _describe(value, arrays) for key, value in item.items()}}
    return [_describe(each, arrays) for each in item] if isinstance(item, tuple) else item


def _build(item: Any, arrays: dict[str, HostArray]) -> Any:
    if isinstance(item, list):
        return tuple(_build(each, arrays) for each in item)
    if not isinstance(item, dict):
        return item
    if "array" in item:
        return arrays[item["array"]]
    fields = {key: _build(value, arrays) for key, value in item["fields"].items()}
    if (name := item.get("record")) is None:
        return fields
    if name in format_1.RECORDS:
        return RECORDS[format_1.RECORDS[name]](*fields.values())
    if name not in RECORDS or set(RECORDS[name]._fields) != {
        *fields,
        *RECORDS[name]._field_defaults,
    }:
        raise ForeignRecord(name)
    return RECORDS[name](**fields)
