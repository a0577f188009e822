_target_: v2x_fl.data_tools.scenario.Recording
warm_up_s: 10
train_s: 60
gap_s: 10
val_s: 50
interval_s: 0.2
