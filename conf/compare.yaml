# Any option of `run` goes to every scheme. `aggregator` or `payload` adds a scheme of your own.
defaults:
  - base
  - _self_
  - study: mnist

schemes: null # some of the study's, by name; null is all of them
seeds: [1, 2, 3]
