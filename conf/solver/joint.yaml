_target_: v2x_fl.wireless.solvers.joint.Joint
steps: 150 # of L-BFGS, at each of three stages
starts: 4
