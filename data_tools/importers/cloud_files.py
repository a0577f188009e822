"""Point-cloud files as named columns: PCD, PLY and NumPy's .npy.

A fault is a ValueError whose text continues a sentence about the file.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from v2x_fl.common.arrays import kernel
from v2x_fl.kitti.scans import MOST_POINTS

Columns = dict[str, NDArray[Any]]  # by lower-case name, each (points,) in its stored type

_MOST_HEADER_LINES, _MOST_COLUMNS = 1000, 64
_LZF_BEST_RATIO = 88  # three bytes repeat at most 264
_CUT_OFF = "is cut off. Copy or unpack it again"
_PLY_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_PLY_TYPES = {
    name: code
    for code, names in {
        "i1": ("char", "int8"),
        "u1": ("uchar", "uint8"),
        "i2": ("short", "int16"),
        "u2": ("ushort", "uint16"),
        "i4": ("int", "int32"),
        "u4": ("uint", "uint32"),
        "i8": ("int64",),
        "u8": ("uint64",),
        "f4": ("float", "float32"),
        "f8": ("double", "float64"),
    }.items()
    for name in names
}


def read_pcd(path: Path) -> Columns:
    """The Point Cloud Library's format. An organised cloud comes row after row."""
    with path.open("rb") as file:
        header = {key: values for key, *values in _header(file, "data")}
        try:
            names, (encoding,) = header["fields"], header["data"]
            counts = [int(count) for count in header.get("count", ["1"] * len(names))]
            # By position, as padding fields all share the name "_".
            row = np.dtype(
                [
                    ("", f"<{kind}{size}", (count,))
                    for kind, size, count in zip(
                        header["type"], header["size"], counts, strict=True
                    )
                ]
            )
            size = header.get("points") or header["width"] + header["height"]
            points = int(np.prod([float(factor) for factor in size]))
            assert row.names is not None
            keys = dict(zip(names, row.names, strict=True))
        except (KeyError, ValueError, TypeError, OverflowError):
            raise ValueError(
                "has a faulty header. It needs FIELDS, SIZE and TYPE of equal length, "
                "POINTS and DATA"
            ) from None
        _check_count(points)
        body = file.read()
    if encoding == "ascii":
        rows = _text_rows(body, row, None)
        if len(rows) > points:
            raise ValueError(f"has {len(rows)} rows, but POINTS {points}. Correct its header")
    elif encoding == "binary":
        rows = _binary_rows(body, row, points)
    elif encoding == "binary_compressed":
        rows = _compressed_rows(body, row, points)
    else:
        raise ValueError(f"has DATA {encoding}. Save it as ascii, binary or binary_compressed")
    if len(rows) < points:
        raise ValueError(_CUT_OFF)
    return {name: rows[key][:, 0] for name, key in keys.items() if rows[key].shape[1]}


def read_ply(path: Path) -> Columns:
    """The vertices. Later elements, such as faces or PCL's camera, are no part of a scan."""
    elements: list[tuple[str, int, list[list[str]]]] = []
    with path.open("rb") as file:
        lines = list(_header(file, "end_header"))
        try:
            (encoding,) = (values[0] for key, *values in lines if key == "format")
            for key, *values in lines:
                if key == "element":
                    elements.append((values[0], int(values[1]), []))
                elif key == "property":
                    elements[-1][2].append(values)
            _, points, properties = element = next(e for e in elements if e[1] or e[0] == "vertex")
            order = _PLY_ORDERS[encoding]
            row = np.dtype([(name, order + _PLY_TYPES[kind]) for kind, name in properties])
        except (LookupError, ValueError, StopIteration):
            element = ("", 0, [])
        if element[0] != "vertex":
            raise ValueError(
                "has a faulty header. It needs a format, and `element vertex` first, "
                "with one number for each property"
            )
        _check_count(points)
        body = file.read()
    rows = (_text_rows if encoding == "ascii" else _binary_rows)(body, row, points)
    if len(rows) < points:
        raise ValueError(_CUT_OFF)
    return {name: rows[name] for _, name in properties}


def read_npy(path: Path) -> Columns:
    """(points, columns) or (lines, rays, columns) of x, y, z and intensity, or named fields."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError:
        raise ValueError(
            "is cut off, or is no array of numbers. Save one with numpy.save"
        ) from None
    if array.dtype.names:
        _check_count(array.size)
        return {name.lower(): array[name].ravel() for name in array.dtype.names}
    if array.shape == (0,):
        return {axis: np.empty(0) for axis in "xyz"}
    if array.ndim not in (2, 3) or not 3 <= (width := array.shape[-1]) <= _MOST_COLUMNS:
        raise ValueError(f"has shape {array.shape}. Save a row of x, y, z, intensity a point")
    _check_count(array.size // width)
    names = ["x", "y", "z", "intensity", *(f"column {i + 1}" for i in range(4, width))]
    return dict(zip(names, array.reshape(-1, width).T, strict=False))


READERS: dict[str, Callable[[Path], Columns]] = {
    ".npy": read_npy,
    ".pcd": read_pcd,
    ".ply": read_ply,
}


def _check_count(points: int) -> None:
    if not 0 <= points <= MOST_POINTS:
        raise ValueError(f"has {points:,} points, and the limit is {MOST_POINTS:,}. Thin it out")


def _header(file: BinaryIO, last_key: str) -> Iterator[Sequence[str]]:
    """The lower-case words of each line, which leaves the file at its first point."""
    for _ in range(_MOST_HEADER_LINES):
        if words := file.readline(1 << 16).decode("utf-8-sig", "replace").lower().split():
            yield words
            if words[0] == last_key:
                return
    raise ValueError("is cut off, or is not what its suffix says: its header has no end")


def _text_rows(body: bytes, row: np.dtype[Any], most_rows: int | None) -> NDArray[Any]:
    # As doubles first, since writers put 12.0 in an integer field too.
    doubles = np.dtype([(name, float, row[name].shape) for name in row.names or ()])
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", UserWarning)  # of blank lines, or no rows at all
            return np.loadtxt(io.BytesIO(body), doubles, max_rows=most_rows, ndmin=1).astype(row)
    except ValueError as error:
        raise ValueError(
            f"is cut off, or its rows do not match its header ({str(error).partition(';')[0]}). "
            "Write numbers such as -1.5, with spaces between them"
        ) from None


def _binary_rows(body: bytes, row: np.dtype[Any], most_rows: int) -> NDArray[Any]:
    return np.frombuffer(body, row, min(most_rows, len(body) // max(row.itemsize, 1)))


def _compressed_rows(body: bytes, row: np.dtype[Any], points: int) -> NDArray[Any]:
    """Two sizes in bytes, packed and unpacked, then LZF of one whole field after another."""
    packed = np.frombuffer(bytearray(body[8 : 8 + int.from_bytes(body[:4], "little")]), np.uint8)
    if points * row.itemsize > _LZF_BEST_RATIO * len(packed):
        raise ValueError(_CUT_OFF)
    unpacked = np.empty(points * row.itemsize, np.uint8)
    if _unpack_lzf(packed, unpacked) != len(unpacked):
        raise ValueError(_CUT_OFF)
    rows, start = np.empty(points, row), 0
    for name in row.names or ():
        field = unpacked[start : (start := start + points * row[name].itemsize)]
        rows[name] = field.view(row[name].base).reshape(rows[name].shape)
    return rows


@kernel
def _unpack_lzf(packed: NDArray[np.uint8], out: NDArray[np.uint8]) -> int:
    """The bytes written, or −1 for a damaged stream.

    A control byte under 32 starts a run of that many literal bytes, and one more. Any other
    holds 3 bits of a length and 5 of a distance, and repeats earlier output.
    """
    read, written = 0, 0
    while read < len(packed):
        control = int(packed[read])
        length = control >> 5
        if length == 0:
            length, origin, start = control + 1, packed, read + 1
            read = start + length
            if read > len(packed):
                return -1
        else:
            read += 3 if length == 7 else 2
            if read > len(packed):
                return -1
            length += 2 + (int(packed[read - 2]) if length == 7 else 0)
            origin, start = out, written - ((control & 31) << 8) - int(packed[read - 1]) - 1
        if start < 0 or written + length > len(out):
            return -1
        for offset in range(length):  # byte by byte, as a repeat may overlap its own output
            out[written + offset] = origin[start + offset]
        written += length
    return written
