defaults:
  - base
  - _self_

runs: ??? # [DIR,…], each a run or a sweep's folder; differences are from the first
