defaults:
  - base
  - _self_

runs: ??? # [DIR,…], each a run or a sweep's folder; differences are from the first
metric: null # a column of rounds.csv to compare by; null is the task's first score
