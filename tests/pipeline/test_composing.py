"""A process merges our files once. A folder of the user's, even an empty one, is left to Hydra."""

import pytest
from omegaconf import OmegaConf

from v2x_fl.pipeline.config import Request


@pytest.mark.parametrize(
    "line",
    [
        "",
        "rounds=3 experiment=smoke link.antennas=8 link=street channel=urban",
        "link.antennas=8 link={antennas:4}",
        "link={antennas:4} link.antennas=8",
        "+mine=2 rounds=${mine} ~link.gamma ++seed=4 model.x_m=[0,64]",
    ],
)
def test_a_config_is_hydras_own_whatever_was_composed_before(line, tmp_path):
    expected = OmegaConf.to_yaml(Request("run", line.split(), config_dir=tmp_path).compose())
    Request("run", [*line.split(), "training.steps=1"]).compose().solver.outer_steps = 1
    assert OmegaConf.to_yaml(Request("run", line.split()).compose()) == expected
