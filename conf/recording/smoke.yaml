_target_: v2x_fl.data_tools.recording.Recording
train_s: 8
val_s: 6
interval_s: 1
episode_s: 60
warm_up_s: 10
