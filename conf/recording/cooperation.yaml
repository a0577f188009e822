# Val only and at 10 Hz, for `evaluate fusion=…`.
_target_: v2x_fl.data_tools.recording.Recording
train_s: 0
val_s: 60
interval_s: 0.1
episode_s: 30
warm_up_s: 10
