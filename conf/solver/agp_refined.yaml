_target_: v2x_fl.wireless.solvers.refined.AgpRefined
steps: 50 # of L-BFGS, at the first of four stages; the others take up to four times as many
most_starts: 16
