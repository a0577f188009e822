from .agp import Agp
from .fixed import Baseline, Fixed
from .joint import Joint
from .pam import Pam
from .refined import AgpRefined
from .sdr import Sdr

__all__ = ["Agp", "AgpRefined", "Baseline", "Fixed", "Joint", "Pam", "Sdr"]
