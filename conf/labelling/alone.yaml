# A control: each vehicle labels from its own detections alone.
defaults:
  - fleet
  - _self_

share: false
