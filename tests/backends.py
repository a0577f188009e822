"""Networks to compare backends on."""

import copy

import torch
from support import build

from v2x_fl.detector.anchors import PUBLISHED_SHAPES
from v2x_fl.detector.ops.layers import Norm

NEAR = ["model.x_m=[0,19.2]", "model.y_m=[-8,8]"]  # the published layers on a map of 40 × 48


def network(*overrides):
    torch.manual_seed(0)
    model = build("model", *overrides).build(PUBLISHED_SHAPES)
    for norm in model.modules():
        if isinstance(norm, Norm):
            norm.weight.data.uniform_(0.5, 1.5)
            norm.bias.data.uniform_(-0.3, 0.3)
    return model


def on(backend, model, device="cpu"):
    twin = copy.deepcopy(model)
    twin.config = model.config.model_copy(update={"sparse_backend": backend})
    return twin.to(device)


def error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())
