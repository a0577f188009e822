defaults:
  - town
  - _self_

vehicles: 8
