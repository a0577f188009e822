# How KITTI folders are read. null decides from each vehicle's files. Give one value, or
# values by vehicle such as {vehicle_0:1.7,vehicle_1:2.4}.
_target_: v2x_fl.kitti.conventions.DatasetOptions
floats_per_point: null # x, y, z and intensity come first
intensity_scale: null # the stored value that counts as 1, such as 255; raw keeps them as stored
sensor_height_m: null # of the scans' origin above the road; 0 where z = 0 lies on the road
labelled_fov_deg: null # such as 90 or 360, or camera for its view
image_px: null # [width, height]
