"""A channel of your own: Rayleigh fading that is correlated between neighbouring antennas."""

import numpy as np
from scipy.signal import lfilter

import v2x_fl
from v2x_fl.wireless import Channels


class Correlated(v2x_fl.Settings):
    neighbours: float = 0.9  # ρ: antennas n apart have the correlation ρⁿ
    path_loss_db: float = 60.0

    def __call__(self, scene, rng):
        """This round's uplink h and downlink g, each (vehicles, antennas)."""
        fresh = rng.normal(size=(2, scene.vehicles, 2 * scene.antennas)).view(complex) / np.sqrt(2)
        # h[n] = ρ h[n − 1] + √(1 − ρ²) e[n]
        fresh[..., 1:] *= np.sqrt(1 - self.neighbours**2)
        h, g = lfilter([1], [1, -self.neighbours], fresh) * 10 ** (-self.path_loss_db / 20)
        return Channels(h, g, true_h=h, true_g=g)  # the solver knows them exactly


if __name__ == "__main__":
    options = "task=regression", "rounds=20", "link.antennas=32", "link.power_dbm=-30"
    plain = v2x_fl.train(*options, out="channel/rayleigh")
    mine = v2x_fl.train(*options, channel=Correlated(), out="channel/mine")
    report = v2x_fl.write_report(runs=[plain, mine], out="channel/report")
    print(report.summary[["settings", "mean"]].to_string())
