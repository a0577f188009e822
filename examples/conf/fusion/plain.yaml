defaults: [ego, _self_] # for the range, the noise, the delay and the losses
_target_: my_fusion.Plain
max_iou: 0.15
