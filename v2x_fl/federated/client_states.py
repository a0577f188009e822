"""Where the vehicles' private state waits between rounds. A large fleet's goes to disk."""

import weakref
from pathlib import Path
from tempfile import SpooledTemporaryFile

_MOST_IN_MEMORY_BYTES = 256 << 20
_SLACK_BYTES = 4096  # a state's text grows and shrinks a little


class ClientStateStore:
    """Each vehicle's optimiser and unshared tensors as bytes, by its number. For one thread.

    Its file has no name, so even a killed process leaves nothing behind.
    """

    def __init__(self, folder: Path | None) -> None:
        where = str(folder) if folder else None
        self._file = SpooledTemporaryFile(_MOST_IN_MEMORY_BYTES, dir=where)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._slots: dict[int, tuple[int, int, int]] = {}  # start, room and size, in bytes
        self._end = 0

    def __getitem__(self, vehicle: int) -> bytes:
        start, _, size = self._slots.get(vehicle, (0, 0, 0))
        self._file.seek(start)
        return self._file.read(size)

    def __setitem__(self, vehicle: int, state: bytes) -> None:
        start, room, _ = self._slots.get(vehicle, (0, 0, 0))
        if len(state) > room:
            start, room = self._end, len(state) + _SLACK_BYTES
            self._end += room
        self._file.seek(start)
        self._file.write(state)
        self._slots[vehicle] = start, room, len(state)
