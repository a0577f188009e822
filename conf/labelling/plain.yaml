# A control: plain self-training, in which each confident detection is a label.
defaults:
  - alone
  - _self_

consensus: false
