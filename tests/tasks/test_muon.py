import copy

import pytest
import torch
from torch import nn

from v2x_fl.tasks.detection.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 135), (128, 64), (32, 32)])
def test_singular_vectors_stay_and_singular_values_follow_the_quintic(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(0, -2, shape[1])
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    zeros, _, ours, turned = orthogonalised([0 * matrix, torch.randn(20, 30), matrix, matrix.T])
    for own in (ours, turned.T):
        torch.testing.assert_close(own.double(), left * values @ right, atol=5e-3, rtol=0)
    assert not zeros.any()


def test_hidden_layers_follow_torchs_muon_and_the_rest_its_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(40, 24, bias=False), nn.BatchNorm1d(24), nn.Linear(24, 20))
    theirs, start = copy.deepcopy(ours), ours[0].weight.detach().clone()
    hidden, *rest = theirs.parameters()
    optimisers = (
        Muon(ours, weight_decay=0.1),
        torch.optim.Muon([hidden], 1e-3, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 1e-3, (0.9, 0.99), weight_decay=0.1),
    )
    for _ in range(4):
        for own, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            twin.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(list(ours.parameters())[1:], rest)
    assert (ours[0].weight - hidden).norm() < 0.03 * (hidden - start).norm()  # torch's is bfloat16
