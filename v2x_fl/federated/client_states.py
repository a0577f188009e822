"""Where the vehicles' private state waits between rounds. A large fleet's goes to disk."""

import weakref
from pathlib import Path
from tempfile import SpooledTemporaryFile

from v2x_fl.federated.private_state import DeviceState, Private

_MOST_ON_DEVICE_BYTES, _MOST_IN_MEMORY_BYTES = 2 << 30, 256 << 20
_SLACK_BYTES = 4096  # a state's text grows and shrinks a little


class ClientStateStore:
    """Each vehicle's optimiser and unshared tensors, by its number. For one thread.

    States stay on their GPU while they fit. The file of the others has no name, so even a killed
    process leaves nothing behind.
    """

    def __init__(self, folder: Path | None) -> None:
        where = str(folder) if folder else None
        self._file = SpooledTemporaryFile(_MOST_IN_MEMORY_BYTES, dir=where)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._slots: dict[int, tuple[int, int, int]] = {}  # start, room and size, in bytes
        self._end, self._on_device = 0, dict[int, DeviceState]()

    def __getitem__(self, vehicle: int) -> Private:
        if vehicle in self._on_device:
            return self._on_device[vehicle]
        start, _, size = self._slots.get(vehicle, (0, 0, 0))
        self._file.seek(start)
        return self._file.read(size)

    def __setitem__(self, vehicle: int, state: Private) -> None:
        self._on_device.pop(vehicle, None)
        if isinstance(state, DeviceState):
            if state.nbytes * (len(self._on_device) + 1) <= _MOST_ON_DEVICE_BYTES:
                self._on_device[vehicle] = state
                return
            state = bytes(state)
        start, room, _ = self._slots.get(vehicle, (0, 0, 0))
        if len(state) > room:
            start, room = self._end, len(state) + _SLACK_BYTES
            self._end += room
        self._file.seek(start)
        self._file.write(state)
        self._slots[vehicle] = start, room, len(state)
