defaults:
  - base
  - _self_

signal_var: null # of the gradient: one value, or one for each group of dimensions
noise_var: null # of a device's view: one value, one for each device, or such a list for each group
variances: null # a .npz file with those two, for long lists
devices: null # null is as many as noise_var has
dimensions: null # in all, or a list with the number in each group; null is one a group
distortion: null # the estimate's square error, summed over the dimensions

rates: null # bits for each device, to test whether they reach the distortion
order: null # of decoding, such as [1,0]; adds that corner of the region

accuracy: null # ε; adds the rounds and the total bits that reach it
smoothness: null # L
radius: null # A, for a convex loss
loss_gap: null # F₀ − F*, for a non-convex one
max_rounds: null # adds the distortion that spends the fewest bits

run: null # takes the variances from a run, round by round
relative_error: null # of a run's code, as in aggregator=digital; null is the run's own, or that default
