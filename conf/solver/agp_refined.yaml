_target_: v2x_fl.wireless.solvers.refined.AgpRefined
steps: 50 # of L-BFGS, at each of four stages
most_starts: 16
