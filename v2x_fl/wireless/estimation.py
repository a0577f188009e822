"""The interference that imperfect channel estimates add at each receiver."""

from dataclasses import dataclass, replace

import numpy as np

from v2x_fl.common.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from v2x_fl.wireless.link import Design, Problem, heard_w, radiated_w


@dataclass(frozen=True)
class EstimationError:
    """The covariance of a true channel about its estimate, s I + u uᴴ, which the server knows.

    Attributes:
        scattered: (2, K) s, each antenna's independent error, for the uplink and the downlink.
        direct: (2, K, N) u, from the direct ray's unknown Doppler phase.
    """

    scattered: FloatArray
    direct: ComplexArray

    def among(self, vehicles: BoolArray | IntArray) -> "EstimationError":
        """The errors of some of the vehicles, given as a mask or as row numbers."""
        return EstimationError(self.scattered[:, vehicles], self.direct[:, vehicles])

    def through_combiner_w(self, row: ComplexArray, t: ComplexArray) -> float:
        """The power that uplink errors add behind the server's combiner `row`, (N,)."""
        gains = self.scattered[0] * np.vdot(row, row).real + np.abs(self.direct[0] @ row) ** 2
        return float(gains @ np.abs(t) ** 2)

    def at_vehicles_w(self, problem: Problem, design: Design) -> FloatArray:
        """(K,) power that the errors add to what each vehicle receives, for uncorrelated senders.

        That is E(Σ_j |e_kj|² + ν_k) over the true channels, less its value on the estimates.
        """
        known = replace(problem, vehicle_noise_w=np.zeros(len(design.t)))
        # The uplink's errors act as other channels, and as noise at the server's antennas.
        spread_w = float(self.scattered[0] @ np.abs(design.t) ** 2)
        unknown = replace(known, h=self.direct[0], server_noise_w=spread_w)
        return heard_w(unknown, design) + sum(
            heard_w(replace(uplink, g=self.direct[1]), design)
            + self.scattered[1] * radiated_w(uplink, design)
            for uplink in (known, unknown)
        )
