"""Users' channels, from NumPy's .npz or MATLAB's .mat, of any version up to 7.3."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from v2x_fl.common.arrays import ComplexArray, FloatArray
from v2x_fl.errors import UserError

_MOST_BYTES = 2 << 30
_NAMES = ("h", "g", "weights")


class ChannelFile(NamedTuple):
    """The arrays of a user's channel file, for K vehicles and N antennas.

    Attributes:
        h: (draws, K, N) uplink channels.
        g: (draws, K, N) downlink channels.
        weights: (K,) each vehicle's weight in the mean, if the file has them.
    """

    h: ComplexArray
    g: ComplexArray
    weights: FloatArray | None


def read_channels(path: Path) -> ChannelFile:
    """Read the arrays h, g and optionally weights from a .npz or .mat file.

    h and g are (K, N) or (draws, K, N), and (N,) for a lone vehicle. Names are in any case.
    """
    arrays = _read_arrays(path)
    if missing := [name for name in "hg" if name not in arrays]:
        raise UserError(
            f"{path} has no array named {' or '.join(missing)}. It needs the uplink h and the "
            "downlink g, each with a row for each vehicle and a column for each antenna."
        )
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "iufc" or not array.size:
            raise UserError(f"{path}: {name} must be a full array of numbers.")
    h, g = arrays["h"], arrays["g"]
    if h.shape != g.shape or not 1 <= h.ndim <= 3:
        hint = " One seems to be transposed." if h.shape == g.shape[::-1] != g.shape else ""
        raise UserError(
            f"{path}: h has shape {h.shape} and g {g.shape}. Both must be (vehicles, antennas), "
            f"or (draws, vehicles, antennas).{hint}"
        )
    h, g = (np.array(channels, complex, ndmin=3) for channels in (h, g))
    if (weights := arrays.get("weights")) is None:
        return ChannelFile(h, g, None)
    if weights.size != h.shape[1] or np.iscomplexobj(weights):
        hint = " h and g seem to be transposed." if weights.size == h.shape[2] != h.shape[1] else ""
        raise UserError(
            f"{path}: weights has {weights.size} values. It needs a real one for each of the "
            f"{h.shape[1]} rows of h.{hint}"
        )
    return ChannelFile(h, g, weights.astype(float).ravel())


def _read_arrays(path: Path) -> dict[str, Any]:
    from scipy.io import matlab  # slow to import

    try:
        if path.suffix.lower() == ".mat":
            if matlab.matfile_version(path)[0] == 2:
                return _read_matlab_hdf5(path)
            sizes = {name: 16 * math.prod(shape) for name, shape, _ in matlab.whosmat(path)}
            names = _wanted(path, sizes)
            stored = matlab.loadmat(path, variable_names=names)
            return {name.lower(): stored[name] for name in names}
        if path.suffix.lower() == ".npz":
            with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as file:
                assert file.zip
                sizes = {Path(m.filename).stem: m.file_size for m in file.zip.infolist()}
                return {name.lower(): file[name] for name in _wanted(path, sizes)}
    except (
        ValueError,
        TypeError,
        LookupError,
        OSError,
        EOFError,
        RuntimeError,  # h5py's, for a damaged index
        zlib.error,
        zipfile.BadZipFile,
        matlab.MatReadError,
    ) as error:
        raise UserError(
            f"{path} cannot be read as {path.suffix} ({error}). Save plain arrays with NumPy's "
            "savez, with save in MATLAB, or with save('-v7', …) in Octave."
        ) from None
    raise UserError(f"{path} must be a .npz or a .mat file.")


def _read_matlab_hdf5(path: Path) -> dict[str, Any]:
    """What save(…, '-v7.3') writes. Anything but a full numeric array is read as None."""
    import h5py  # slow to import

    with h5py.File(path, "r", locking=False) as file:  # locks fail on many shared disks
        nodes = {name: file[name] for name in file if name.lower() in _NAMES}
        sizes = {name: 16 * getattr(node, "size", 0) for name, node in nodes.items()}
        return {
            name.lower(): _matlab_array(nodes[name])
            if isinstance(nodes[name], h5py.Dataset)
            else None
            for name in _wanted(path, sizes)
        }


def _matlab_array(dataset: Any) -> Any:
    """MATLAB is column-major, so HDF5 has its axes reversed, and complex numbers as two fields."""
    # Text is stored as integers, and an empty array as its shape.
    if dataset.attrs.get("MATLAB_class") in (b"char", "char") or dataset.attrs.get("MATLAB_empty"):
        return None
    array = np.asarray(dataset).T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _wanted(path: Path, sizes: dict[str, int]) -> list[str]:
    """An exact name wins over the same in another case."""
    names = []
    for wanted in _NAMES:
        names += [wanted] if wanted in sizes else [n for n in sizes if n.lower() == wanted][:1]
    if sum(sizes[name] for name in names) > _MOST_BYTES:
        raise UserError(f"{path} holds over {_MOST_BYTES >> 30} GB of channels. Keep fewer draws.")
    return names
