from .accuracy import Convex, NonConvex, cheapest_plan, rounds_needed
from .region import achieves, corner_bits, shortfall_bits
from .source import Source
from .sum_rate import least_sum_rate
from .uplink import deliver_gradient, deliver_mean

__all__ = [
    "Convex",
    "NonConvex",
    "Source",
    "achieves",
    "cheapest_plan",
    "corner_bits",
    "deliver_gradient",
    "deliver_mean",
    "least_sum_rate",
    "rounds_needed",
    "shortfall_bits",
]
