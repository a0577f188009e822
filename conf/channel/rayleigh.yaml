_target_: v2x_fl.wireless.channels.Rayleigh
path_loss_db: 60
