# The published network, as OpenPCDet configures it for KITTI.
_target_: v2x_fl.detector.second.config.SecondConfig
name: second
classes: [Car, Pedestrian, Cyclist]
x_m: null # null is [0, 70.4], or [-70.4, 70.4] where the region reaches behind in data labelled all round
y_m: [-40, 40]
z_m: [-3, 1]
voxel_m: [0.05, 0.05, 0.1]
max_points_per_voxel: 5
max_voxels_train: null # null is 16000, or four times that all round
max_voxels_test: null # null is 40000, or four times that all round
shift_invariant: false
sparse_channels: [16, 32, 64, 64]
sparse_layers: 2
sparse_out_channels: 128
bev_channels: [128, 256]
bev_layers: 5
upsampled_channels: 256
level_road: false # true levels each scan by a plane through its road, and leaves the road out
refiner_channels: 0 # above 0 adds a second stage, which corrects each box from its points
max_proposals: null # of a scan, for that stage; null is 128, or four times that all round
norm_momentum: 0.01
min_score: 0.1
nms_candidates: 4096
nms_iou: 0.01
vote_iou: null # else each kept box becomes the mean of the candidates that overlap it this much
max_detections: 500
sparse_backend: auto # ours: Numba on a CPU, CUDA graphs on a GPU; or torch, or spconv
