defaults:
  - base
  - _self_

runs: ??? # [DIR,…], each a run or a sweep's folder; differences are from the first
metric: null # an AP such as ap:0.7, or a column of rounds.csv; null is the task's first score
x: null # an option, or airtime_s, joules, bytes, snr_db or another column; null is the swept option
