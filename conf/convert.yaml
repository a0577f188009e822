defaults:
  - base
  - _self_

run: ???
