defaults:
  - demo
  - _self_

steps: 12
