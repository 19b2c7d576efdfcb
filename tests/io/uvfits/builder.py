"""UVFITS files laid out byte by byte, independently of the package's writer."""

from dataclasses import dataclass, field

import numpy as np
from astropy.io import fits

MJD = 57000
FREQUENCY = 8e9
FIRST, SECOND = np.array([1, 1, 2, 1, 1, 2]), np.array([2, 3, 3, 2, 3, 3])
DAY_FRACTION = np.repeat([0.25, 0.5], 3)
U_SECONDS, V_SECONDS = np.arange(1, 7) / 512, np.arange(-3, 3) / 256
VISIBILITY = np.arange(1, 7) + 0.5j
TYPES = {16: ">i2", 32: ">i4", -32: ">f4", -64: ">f8"}


def table(kind, version=1, cards=(), **columns):
    arrays = {name.replace("_", " "): np.asarray(values) for name, values in columns.items()}
    rows = np.empty(
        len(next(iter(arrays.values()))),
        [(name, each.dtype, each.shape[1:]) for name, each in arrays.items()],
    )
    for name, each in arrays.items():
        rows[name] = each
    unit = fits.BinTableHDU(rows, name=f"AIPS {kind}", ver=version)
    unit.header.update(cards)
    return unit


def antennas(names=("AA", "BB", "CC"), numbers=(1, 2, 3), version=1, places=None, cards=()):
    places = 6e6 + 1e3 * np.arange(3 * len(names)).reshape(-1, 3) if places is None else places
    return table("AN", version, cards, ANNAME=np.array(names, "S8"), NOSTA=numbers, STABXYZ=places)


def setups(offsets, widths=None, sidebands=None):
    offsets = np.array(offsets, float)
    return table(
        "FQ",
        FRQSEL=np.arange(1, len(offsets) + 1),
        IF_FREQ=offsets,
        CH_WIDTH=np.full_like(offsets, 1e6) if widths is None else widths,
        SIDEBAND=np.ones(offsets.shape, int) if sidebands is None else sidebands,
    )


def sources(names, offsets=None):
    count = len(names)
    return table(
        "SU",
        **{"ID._NO.": np.arange(1, count + 1)},
        SOURCE=np.array(names, "S16"),
        RAEPO=10.0 * np.arange(1, count + 1),
        DECEPO=np.full(count, -5.0),
        FREQOFF=np.zeros(count) if offsets is None else offsets,
    )


def cells(ifs=1, channels=1, hands=2):
    """[row, IF, channel, hand, 3], where every hand holds VISIBILITY with weight 2."""
    data = np.empty((6, ifs, channels, hands, 3))
    data[:] = np.column_stack([VISIBILITY.real, VISIBILITY.imag, [2] * 6])[:, None, None, None]
    return data


def default_parameters():
    """Name, stored values, PSCAL and PZERO."""
    return [
        ("UU", U_SECONDS, 1.0, 0.0),
        ("VV", V_SECONDS, 1.0, 0.0),
        ("WW", 0.0, 1.0, 0.0),
        ("BASELINE", 256 * FIRST + SECOND, 1.0, 0.0),
        ("DATE", DAY_FRACTION, 1.0, MJD + 2400000.5),
    ]


@dataclass
class File:
    data: np.ndarray = field(default_factory=cells)
    parameters: list = field(default_factory=default_parameters)
    tables: list = field(default_factory=lambda: [antennas()])
    axes: tuple = ("COMPLEX", "STOKES", "FREQ", "IF", "RA", "DEC")
    stokes: tuple = (-1, -1)
    step: float = 1e6
    bitpix: int = -32
    cards: dict = field(default_factory=dict)
    history: tuple = ()

    def set(self, name, *replacements):
        """Replace the parameter `name`, or add one, with (name, values[, scale, zero])."""
        kept = [each for each in self.parameters if each[0] != name]
        self.parameters = kept + [(*each, 1.0, 0.0)[:4] for each in replacements]
        return self

    def write(self, path):
        header, data = self._header_and_data()
        columns = [np.broadcast_to(each[1], len(data)) for each in self.parameters]
        body = np.column_stack([*columns, data]).astype(TYPES[self.bitpix]).tobytes()
        path.write_bytes(header.tostring().encode() + body + bytes(-len(body) % 2880))
        if self.tables:
            extensions = path.with_suffix(".tables")
            fits.HDUList([fits.PrimaryHDU(), *self.tables]).writeto(extensions, overwrite=True)
            path.write_bytes(path.read_bytes() + extensions.read_bytes()[2880:])
        return path

    def _header_and_data(self):
        held = ["IF", "FREQ", "STOKES", "COMPLEX"]
        lengths = dict(zip(held, self.data.shape[1:], strict=True))
        order = [name for name in held if name not in self.axes]
        order += [name for name in reversed(self.axes) if name in held]
        data = self.data.transpose(0, *(1 + held.index(name) for name in order))
        values = {"STOKES": self.stokes, "FREQ": (FREQUENCY, self.step), "RA": (30.0, 1.0)}
        cards = {"SIMPLE": True, "BITPIX": self.bitpix, "NAXIS": 1 + len(self.axes), "NAXIS1": 0}
        cards |= {f"NAXIS{n}": lengths.get(name, 1) for n, name in enumerate(self.axes, 2)}
        cards |= {"EXTEND": True, "GROUPS": True, "PCOUNT": len(self.parameters)}
        cards |= {"GCOUNT": len(data), "OBJECT": "TARGET", "DATE-OBS": "2014-12-09"}
        for n, name in enumerate(self.axes, 2):
            reference, step = values.get(name, (1.0, 1.0))
            cards |= {f"CTYPE{n}": name, f"CRVAL{n}": reference, f"CDELT{n}": step, f"CRPIX{n}": 1}
        for n, (name, _, scale, zero) in enumerate(self.parameters, 1):
            cards |= {f"PTYPE{n}": name, f"PSCAL{n}": scale, f"PZERO{n}": zero}
        kept = [(key, value) for key, value in (cards | self.cards).items() if value is not None]
        kept += [("HISTORY", line) for line in self.history]
        return fits.Header(kept), data.reshape(len(data), np.prod(data.shape[1:]))
