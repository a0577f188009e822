# A control: plain self-training, in which each confident detection is a label.
defaults:
  - alone
  - _self_

consensus: false
min_score: 0.65 # at which its first labels have the best F1 score
