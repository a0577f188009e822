"""How work is handed to an executor."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Work = Callable[..., Any]
Jobs = Iterable[tuple[Any, ...]]
# Gives work(shared, *job) for each job, in order. Jobs are drawn only as workers come free.
Map = Callable[[Work, Any, Jobs], Iterator[Any]]
