"""Calibration that a file carries beside its data, where AIPS would apply it on request."""

from typing import Any

import numpy as np

from chibi_fn.io.uvfits.tables import tables_named

_KINDS = ("CL", "SN", "BP", "BL", "TY", "GC", "SY")
"""Gains, solutions, bandpasses, baseline factors, and the measurements that scale amplitudes."""
_UNCHANGED = {"REAL": 1.0, "IMAG": 0.0, "DELAY": 0.0, "RATE": 0.0, "DISP": 0.0}


def calibration_remarks(units: Any) -> list[str]:
    held = [kind for kind in _KINDS if any(map(_changes_data, tables_named(units, kind).values()))]
    remark = (
        f"its calibration tables (AIPS {', '.join(held)}) are not applied; unless the data "
        "include them already, apply them first, as AIPS's SPLIT does"
    )
    return [remark] if held else []


def _changes_data(table: Any) -> bool:
    """False for unit gains, such as those of the first CL table that AIPS makes."""
    quantities = {name: name.upper().rstrip("12 _") for name in table.columns.names}
    return "REAL" not in quantities.values() or any(
        (np.abs(table.data[name] - _UNCHANGED[quantity]) > 0).any()
        for name, quantity in quantities.items()
        if quantity in _UNCHANGED
    )
