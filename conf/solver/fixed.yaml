_target_: v2x_fl.wireless.solvers.fixed.Fixed
outer_steps: 20
