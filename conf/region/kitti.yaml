# Where objects count at difficulty `all`, in the LiDAR's frame.
_target_: v2x_fl.kitti.region.Region
x_m: [0, 70.4]
y_m: [-40, 40]
