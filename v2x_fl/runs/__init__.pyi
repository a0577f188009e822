from .folder import Run, open_run
from .record import Provenance, RunRecord
from .results import Evaluation

__all__ = ["Evaluation", "Provenance", "Run", "RunRecord", "open_run"]
