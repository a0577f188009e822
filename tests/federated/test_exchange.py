import copy

import pytest
import torch
from support import documented_code

from v2x_fl.errors import UserError
from v2x_fl.federated.aggregators import Float32, Ideal
from v2x_fl.federated.exchange import Exchange


def test_the_documented_example_learns_over_the_link():
    (code,), names = documented_code("wireless.md", "Your own model"), {}
    exec(code, names)
    for model in names["models"]:
        torch.testing.assert_close(model.weight, torch.ones(1, 20), atol=0.05, rtol=0)
    assert all(1e-4 < cost["mse_realised"] < 0.1 for cost in names["costs"])


def test_models_must_be_separate_and_equal():
    model = torch.nn.Linear(2, 1)
    for models in ([model, model], [model, torch.nn.Linear(2, 1)], [model, torch.nn.Linear(3, 1)]):
        with pytest.raises(UserError, match="separate and start equal"):
            Exchange(models, Ideal())
    with pytest.raises(UserError, match="above 0 for each"):
        Exchange([model, copy.deepcopy(model)], Ideal(), samples=[1, 0])


def test_a_tied_weight_travels_once_and_a_complex_one_is_refused():
    layer = torch.nn.Linear(3, 3, bias=False)
    models = [copy.deepcopy(torch.nn.Sequential(layer, layer)) for _ in range(2)]
    exchange = Exchange(models, Float32())
    models[0][0].weight.data += 2
    assert exchange()[0]["uplink_bits"] == 32 * 9
    torch.testing.assert_close(models[1][1].weight, layer.weight + 1)
    with pytest.raises(UserError, match="weight is complex"):
        Exchange([torch.nn.Linear(1, 1, dtype=torch.cfloat)], Ideal())
