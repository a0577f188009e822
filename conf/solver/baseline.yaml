# F = I, and every vehicle at full power.
_target_: v2x_fl.wireless.solvers.fixed.Baseline
