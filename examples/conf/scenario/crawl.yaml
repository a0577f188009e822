defaults:
  - town
  - _self_

_target_: my_scenario.Crawl
speed_mps: 2
