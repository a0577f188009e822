defaults:
  - base
  - _self_
  - link: paper
  - channel: rayleigh
  - solver: agp

channels: null # a .npz or .mat file with h, g and optionally weights; null draws from `channel`
vehicles: 4 # of drawn channels
weights: null # one for each vehicle; null is the file's, or else equal
seed: 0

# Any of these makes it a comparison on shared draws.
solvers: null # such as [agp,agp_refined]
draws: null # null is 100, or all in the file
sweep: # one of them, as a list
  antennas: null
  vehicles: null
  power_dbm: null

bound: false # adds the lower bound for rank-one designs
