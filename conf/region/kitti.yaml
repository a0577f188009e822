# Where objects count at difficulty `all`, in the LiDAR's frame.
_target_: v2x_fl.kitti.region.Region
x_m: null # null is [0, 70.4], or [-70.4, 70.4] for data that is labelled all round
y_m: [-40, 40]
