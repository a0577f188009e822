"""One process at a time in an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from v2x_fl.errors import UserError


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """The system frees it when a process dies. A folder made here is removed if it stays empty."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path := folder / ".lock", is_singleton=True)  # so a process may enter twice
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise UserError(
            f"Another v2x-fl process is writing to {folder}. Wait for it, "
            "or choose another out=DIR."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                path.unlink()  # while it is held, so that nobody else can be holding it
        lock.release()
        with suppress(OSError):
            for made in new:
                made.rmdir()
