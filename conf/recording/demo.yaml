_target_: v2x_fl.data_tools.recording.Recording
train_s: 450
val_s: 150
interval_s: 1
episode_s: 75
warm_up_s: 10
