"""Chunks of draws, read and written directly as the bytes that Zarr would use.

Zarr takes 1 to 2 ms for each, which would be most of a summary's time.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import CRC32C
from zarr.codecs import BytesCodec, Crc32cCodec

from chibi_fn.backend import HostArray
from chibi_fn.io.places import Place


def is_plain(array: Any) -> bool:
    """Whether each chunk is whole draws of one chain, uncompressed."""
    is_whole = array.chunks[:1] + array.chunks[2:] == (1, *array.shape[2:])
    return bool(is_whole and array.metadata.codecs == (BytesCodec(endian="little"), Crc32cCodec()))


def _file(place: Place, array: Any, chain: int, number: int) -> Place:
    index = (chain, number) + (0,) * (array.ndim - 2)
    return place + f"/{array.metadata.encode_chunk_key(index)}"


def write_chunk(place: Place, array: Any, chain: int, number: int, values: HostArray) -> None:
    data = np.ascontiguousarray(values, array.dtype.newbyteorder("<"))
    _file(place, array, chain, number).replace(CRC32C().encode(data).tobytes())


def read_draws(place: Place, array: Any, chain: int, draws: slice) -> HostArray:
    """`array[chain, draws]` of a plain, local array. What is missing has the fill value."""
    shape, dtype = array.chunks[1:], array.dtype.newbyteorder("<")
    values = np.empty((max(draws.stop - draws.start, 0), *shape[1:]), array.dtype)
    for first in range(draws.start - draws.start % shape[0], draws.stop, shape[0]):
        start, stop = max(first, draws.start), min(first + shape[0], draws.stop)
        try:
            data = CRC32C().decode(
                Path(_file(place, array, chain, first // shape[0]).path).read_bytes()
            )
            found = np.frombuffer(data, dtype).reshape(shape)[start - first : stop - first]
        except FileNotFoundError:
            found = array.fill_value
        values[start - draws.start : stop - draws.start] = found
    return values
