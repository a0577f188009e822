_target_: v2x_fl.wireless.solvers.sdr.Sdr
outer_steps: 20
tolerance: 1.0e-3 # of SCS
most_iterations: 500 # of SCS, at each step
