defaults:
  - paper
  - _self_

steps: 8
batch_size: 2
learning_rate: 6.0e-3
warm_up_share: 0.1
