from .beamform import Beamformed
from .commands import execute, options_for
from .inspect import Inspection
from .report import Report

__all__ = ["Beamformed", "Inspection", "Report", "execute", "options_for"]
