"""The YAML configs under which OpenPCDet reads our exports as we do."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from v2x_fl.detector.anchor_config import AnchorDetectorConfig
from v2x_fl.detector.anchors import HEADINGS_RAD, MATCH_IOU, PUBLISHED_SHAPES
from v2x_fl.detector.augmentation import MIN_TAUGHT_POINTS, Augmentation
from v2x_fl.detector.pointpillars.config import PointPillarsConfig
from v2x_fl.detector.second.config import SecondConfig

_FEATURES = ["x", "y", "z", "intensity"]


def model_yaml(config: SecondConfig | PointPillarsConfig, dataset_file: str) -> dict[str, Any]:
    """What differs from, or could differ from, OpenPCDet's own file for the network on KITTI."""
    widths, strides, layers, upsamplings = map(list, zip(*config.bev_blocks, strict=True))
    if isinstance(config, SecondConfig):
        base, encoder, features = "second", {}, config.sparse_out_channels * config.map_depth
    else:
        base, features = "pointpillar", config.pillar_channels
        encoder = {"VFE": {"NUM_FILTERS": [features]}}
    return {
        "_BASE_CONFIG_": f"cfgs/kitti_models/{base}.yaml",
        "CLASS_NAMES": list(config.classes),
        "DATA_CONFIG": {"_BASE_CONFIG_": dataset_file},
        "MODEL": {
            **encoder,
            "MAP_TO_BEV": {"NUM_BEV_FEATURES": features},
            "BACKBONE_2D": {
                "NUM_FILTERS": widths,
                "LAYER_STRIDES": strides,
                "LAYER_NUMS": layers,
                "UPSAMPLE_STRIDES": upsamplings,
                "NUM_UPSAMPLE_FILTERS": [config.upsampled_channels] * len(widths),
            },
            "DENSE_HEAD": {
                "ANCHOR_GENERATOR_CONFIG": [_anchor(name, config.stride) for name in config.classes]
            },
            "POST_PROCESSING": {
                "SCORE_THRESH": config.min_score,
                "NMS_CONFIG": {
                    "NMS_THRESH": config.nms_iou,
                    "NMS_PRE_MAXSIZE": config.nms_candidates,
                    "NMS_POST_MAXSIZE": config.max_detections,
                },
            },
        },
    }


def dataset_yaml(
    config: AnchorDetectorConfig,
    augmentation: Augmentation,
    folder: str,
    names: Collection[str],
    pastable: Mapping[str, int],
) -> dict[str, Any]:
    """For a folder in OpenPCDet's custom layout.

    Args:
        names: every class in its labels, each of which the scoring looks up.
        pastable: how many train objects of each class hold `MIN_TAUGHT_POINTS`.
    """
    turn_rad = float(np.radians(augmentation.max_turn_deg))
    fill_to = {name: augmentation.fill_to.get(name, 0) for name in config.classes}
    idle = {
        "random_world_flip": not augmentation.mirror_share,
        "random_world_scaling": np.ptp(augmentation.scale) < 1e-3,  # which it raises on
    }
    pasting = {
        "NAME": "gt_sampling",
        "DB_INFO_PATH": ["custom_dbinfos_train.pkl"],
        "PREPARE": {
            "filter_by_min_points": [f"{name}:{MIN_TAUGHT_POINTS}" for name in config.classes]
        },
        # Its sampler raises on a class with fewer than two objects.
        "SAMPLE_GROUPS": [f"{name}:{n}" for name, n in fill_to.items() if n and pastable[name] > 1],
        "LIMIT_WHOLE_SCENE": True,
        "NUM_POINT_FEATURES": len(_FEATURES),
        "REMOVE_EXTRA_WIDTH": [0.0, 0.0, 0.0],
        "USE_ROAD_PLANE": False,
    }
    return {
        "DATASET": "CustomDataset",
        "DATA_PATH": folder,
        "DATA_SPLIT": {"train": "train", "test": "val"},
        "INFO_PATH": {"train": ["custom_infos_train.pkl"], "test": ["custom_infos_val.pkl"]},
        "MAP_CLASS_TO_KITTI": {name: name for name in sorted({*names, *config.classes})},
        "POINT_CLOUD_RANGE": config.bounds_m.ravel().tolist(),
        "POINT_FEATURE_ENCODING": {
            "encoding_type": "absolute_coordinates_encoding",
            "src_feature_list": list(_FEATURES),
            "used_feature_list": list(_FEATURES),
        },
        "DATA_AUGMENTOR": {
            "DISABLE_AUG_LIST": [name for name, is_idle in idle.items() if is_idle],
            "AUG_CONFIG_LIST": [
                pasting,
                {"NAME": "random_world_flip", "ALONG_AXIS_LIST": ["x"]},
                {"NAME": "random_world_rotation", "WORLD_ROT_ANGLE": [-turn_rad, turn_rad]},
                {"NAME": "random_world_scaling", "WORLD_SCALE_RANGE": sorted(augmentation.scale)},
            ],
        },
        "DATA_PROCESSOR": [
            {"NAME": "mask_points_and_boxes_outside_range", "REMOVE_OUTSIDE_BOXES": True},
            {"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"train": True, "test": False}},
            {
                "NAME": "transform_points_to_voxels",
                "VOXEL_SIZE": list(config.grid_step_m),
                "MAX_POINTS_PER_VOXEL": config.max_points_per_voxel,
                "MAX_NUMBER_OF_VOXELS": {
                    "train": config.max_voxels_train,
                    "test": config.max_voxels_test,
                },
            },
        ],
    }


def _anchor(name: str, stride: int) -> dict[str, Any]:
    *size_m, bottom_z_m = PUBLISHED_SHAPES[name]
    return {
        "class_name": name,
        "anchor_sizes": [size_m],
        "anchor_bottom_heights": [bottom_z_m],
        "anchor_rotations": list(HEADINGS_RAD),
        "align_center": False,
        "feature_map_stride": stride,
        "matched_threshold": MATCH_IOU[name][0],
        "unmatched_threshold": MATCH_IOU[name][1],
    }
