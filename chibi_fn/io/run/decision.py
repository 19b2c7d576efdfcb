"""A setting that was chosen for the user. It is a record, and becomes words only when printed."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from chibi_fn.images.text import angle_text, frequency_text


class Decision(NamedTuple):
    setting: str
    value: Any
    """Plain numbers or text, alone or in a list or table. None where the setting says it all."""
    reason: str
    kind: str = ""
    """How the value is shown."""

    def __str__(self) -> str:
        shown = "" if self.value is None else _SHOWN[self.kind](self.value)
        return f"{self.setting} {shown}".rstrip() + f": {self.reason}" * bool(self.reason)


def _per_band(values: list[float]) -> str:
    texts = [f"{each:.2g}" for each in values]
    return texts[0] if len(set(texts)) == 1 else f"{', '.join(texts)} by band"


def _plain(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={_plain(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return value if isinstance(value, str) else f"{value:g}"


_SHOWN: dict[str, Callable[[Any], str]] = {
    "": _plain,
    "per band": _per_band,
    "angles": lambda values: ",".join(map(angle_text, values)),
    "shape": lambda counts: "x".join(map(str, counts)),
    "flux": lambda jansky: f"{jansky:.3g} Jy",
    "fluxes": lambda pairs: ", ".join(f"{jy:.3g} Jy at {frequency_text(hz)}" for hz, jy in pairs),
    "baseline": lambda wavelengths: f"{wavelengths / 1e6:.3g}Mlambda",
    "interval": lambda s: s if s == "scan" else f"{s:g}s" if s else "of one integration",
}
