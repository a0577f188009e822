import itertools
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy
from scipy.io import loadmat, savemat
from support import draw_problem, oracle

from v2x_fl.errors import UserError
from v2x_fl.wireless.channel_files import read_channels
from v2x_fl.wireless.channels import Places, Rayleigh, Replay, Rician, Scene, UrbanFlat
from v2x_fl.wireless.link import Link
from v2x_fl.wireless.shannon import downlink_uses, shortest_uplink, uplink_uses
from v2x_fl.wireless.trajectory import RecordedTrajectory

RNG = np.random.default_rng


def street(driven_s):
    return Places(np.array([[60, 80, 0], [0, 100, 0]]), np.array([0, 20]), np.array([True, False]))


def test_rayleigh_entries_are_independent_with_each_vehicles_path_loss():
    h, g, true_h, _ = Rayleigh(path_loss_db=(60, 63), spread_db=7)(Scene(1, 2, 50_000), RNG(0))
    whitened = np.vstack([h, g]) / np.sqrt([[1e-6], [1e-7]] * 2)
    np.testing.assert_allclose(np.cov(whitened), np.eye(4), atol=0.02)
    np.testing.assert_array_equal(h, true_h)


def test_rician_puts_its_share_of_the_power_in_one_bearing():
    h = Rician(k_factor_db=6)(Scene(1, 3, 8192), RNG(0)).h
    np.testing.assert_allclose((np.abs(h) ** 2).mean(axis=1), 1e-6, rtol=0.05)
    direct = (np.abs(np.fft.fft(h, 16 * 8192)).max(axis=1) / 8192) ** 2
    np.testing.assert_allclose(direct, 1e-6 * 3.98 / 4.98, rtol=0.05)


def test_urban_has_the_standards_losses_at_100_m():
    draws = [UrbanFlat()(Scene(1, 2, 256, street), RNG(seed)) for seed in range(600)]
    loss_db = -10 * np.log10([(np.abs(channels.h) ** 2).mean(axis=1) for channels in draws])
    np.testing.assert_allclose(loss_db.mean(axis=0), [86.2, 111.4], atol=0.4)
    np.testing.assert_allclose(loss_db.std(axis=0), [3, 4], atol=0.3)
    steering = np.exp(1j * np.pi * 0.6 * np.arange(256)) / 16
    aligned = np.abs(draws[0].g @ steering.conj()) / np.linalg.norm(draws[0].g, axis=1)
    assert aligned[1] < 0.2 < 0.9 < aligned[0]


def test_estimates_age_with_speed():
    # At 20 m/s and 5.9 GHz, f_D = 393.6 Hz, and J₀(2π f_D × 0.5 ms) = 0.6528.
    channel = Rayleigh(correlation=0.9, delay_s=5e-4)
    h, g, true_h, true_g = channel(Scene(1, 2, 50_000, street), RNG(0))
    measured = Rayleigh()(Scene(1, 2, 50_000), RNG(0))
    for draw, estimate, true in ((measured.h, h, true_h), (measured.g, g, true_g)):
        np.testing.assert_allclose(np.vecdot(draw, true) / 0.05, [0.9, 0.5875], atol=0.02)
        np.testing.assert_allclose(estimate, draw * [[0.9], [0.5875]], rtol=1e-3)
        np.testing.assert_allclose(np.vecdot(true, true) / 0.05, 1, atol=0.02)
    with pytest.raises(UserError, match="speed_mps"):
        channel(Scene(1, 2, 4), RNG(0))


@pytest.mark.parametrize("kind", [Rician, UrbanFlat])
@pytest.mark.parametrize(
    "ageing", [{"correlation": 0.5}, {"delay_s": 2e-3}, {"correlation": 0.8, "delay_s": 1e-3}]
)
def test_ageing_keeps_the_gain_and_the_direct_ray(kind, ageing):
    scene = Scene(1, 2, 8192, street)
    fresh, aged = (kind(**options)(scene, RNG(0)) for options in ({}, ageing | {"speed_mps": 10}))
    for before, after in ((fresh.true_h, aged.true_h), (fresh.true_g, aged.true_g)):
        np.testing.assert_allclose(np.vecdot(after, after), np.vecdot(before, before), rtol=0.04)
        rays = np.abs(np.fft.fft([before[0], after[0]])).max(axis=1)
        assert rays[1] == pytest.approx(rays[0], rel=0.02)


@pytest.mark.parametrize("kind", ["rayleigh", "rician", "replay"])
@pytest.mark.parametrize("ageing", [{"correlation": 0.7}, {"delay_s": 1e-3, "speed_mps": 10}])
def test_the_solver_gets_the_mean_of_the_true_channel(kind, ageing, tmp_path):
    """Then the true channel's regression on the estimate has a slope of 1."""
    np.savez(tmp_path / "c.npz", h=np.ones((4000, 16)), g=np.full((4000, 16), 2j))
    kinds = {"rayleigh": Rayleigh, "rician": Rician, "replay": Replay}
    file = {"file": tmp_path / "c.npz"} if kind == "replay" else {}
    h, g, true_h, true_g = kinds[kind](**ageing, **file)(Scene(1, 4000, 16), RNG(0))
    for mean, true in ((h, true_h), (g, true_g)):
        assert np.vdot(mean, true) / np.vdot(mean, mean) == pytest.approx(1, abs=0.04)


def test_a_drive_skips_gaps_and_lost_frames_and_starts_again(tmp_path):
    for name, times_s in {"a": [10, 11, 12, 30, 31], "b": [10, 12, 30, 31]}.items():
        for kind in ("velodyne", "state"):
            (tmp_path / name / kind).mkdir(parents=True)
        for time_s in times_s:
            pose = np.eye(4) + time_s * np.eye(4, k=3)
            state = {"time_s": time_s, "world_from_lidar": pose.tolist(), "speed_mps": 3}
            state |= {"roadside_unit_m": [1, 0, 5], "line_of_sight": name == "b"}
            (tmp_path / name / f"state/{time_s}.json").write_text(json.dumps(state))
    drive = RecordedTrajectory(tmp_path, ["b", "a"])
    x_m = [drive(driven_s).from_server_m[:, 0].tolist() for driven_s in (0, 1, 3, 5)]
    assert x_m == [[9, 9], [9, 10], [29, 29], [9, 9]]
    assert drive(0).line_of_sight.tolist() == [True, False]
    (tmp_path / "a/state/30.json").write_text('{"time_s": NaN}')
    with pytest.raises(UserError, match=r"30\.json must be JSON"):
        RecordedTrajectory(tmp_path, ["a"])(0)


def test_replay_gives_each_round_its_draw_from_either_format(tmp_path):
    h = RNG(0).normal(size=(2, 3, 8)).view(complex)
    np.savez(tmp_path / "c.npz", h=h, g=h.real, weights=[1, 2, 3])
    savemat(tmp_path / "c.mat", {"H": h, "G": h.real, "weights": [1, 2, 3], "note": "mine"})
    for path in (tmp_path / "c.npz", tmp_path / "c.mat"):
        assert read_channels(path).weights.tolist() == [1, 2, 3]
        channels = Replay(file=path, repeat=True)(Scene(4, 3, 4), RNG(0))
        np.testing.assert_array_equal([channels.true_h, channels.g], [h[1], h[1].real])
        with pytest.raises(UserError, match="too few"):
            Replay(file=path)(Scene(3, 3, 4), RNG(0))
        with pytest.raises(UserError, match="transposed"):
            Replay(file=path)(Scene(1, 4, 3), RNG(0))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"h": np.ones((2, 3))}, "no array named g"),
        ({"h": np.ones((2, 3)), "g": np.ones((3, 2))}, "transposed"),
        ({"h": np.ones((3, 2)), "g": np.ones((3, 2)), "weights": [1, 1]}, "transposed"),
        ({"h": ["1+2i"], "g": [1]}, "array of numbers"),
        ({"h": np.array([{}]), "g": [1]}, "cannot be read"),  # a pickle
    ],
)
def test_a_wrong_file_is_explained(arrays, cause, tmp_path):
    np.savez(tmp_path / "c.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        read_channels(tmp_path / "c.npz")


@pytest.mark.parametrize(("name", "save"), [("c.npz", np.savez_compressed), ("c.mat", None)])
def test_a_cut_file_never_gives_a_traceback(name, save, tmp_path):
    path, arrays = tmp_path / name, {"h": np.ones((2, 3), complex), "g": np.ones((2, 3))}
    save(path, **arrays) if save else savemat(path, arrays)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 8, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=name):
            read_channels(path)


def save_v73(path, **arrays):
    oracle("hdf5storage").savemat(str(path), arrays, format="7.3", store_python_metadata=False)
    return path


@pytest.mark.parametrize("shape", [(3, 8), (3, 3), (1, 8), (3, 1), (5, 3, 8), (3, 3, 3)])
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_matlab_7_3_gives_what_was_saved(shape, dtype, tmp_path):
    h, g, imaginary = RNG(0).normal(size=(3, *shape))
    h, weights = (h + 1j * imaginary).astype(dtype), np.arange(1, shape[-2] + 1, dtype=np.uint16)
    others = {"note": "mine", "setup": {"h": 1.0}}
    file = read_channels(save_v73(tmp_path / "c.mat", H=h, g=g, weights=weights, **others))
    np.testing.assert_array_equal([file.h, file.g], np.reshape([h, g], (2, -1, *shape[-2:])))
    assert file.weights.tolist() == weights.tolist()


def test_matlabs_own_hdf5_file_reads_as_its_older_twin(tmp_path):
    samples = Path(scipy.__file__).parent / "io/matlab/tests/data"
    if not (sample := samples / "testhdf5_7.4_GLNX86.mat").exists():
        pytest.skip("this SciPy has no sample files")
    (path := tmp_path / "c.mat").write_bytes(sample.read_bytes())
    with h5py.File(path, "r+") as file:
        file["h"] = file["g"] = file["testdouble"]
    twin = loadmat(samples / "testdouble_7.4_GLNX86.mat")["testdouble"]
    np.testing.assert_array_equal(read_channels(path).h, twin[None], strict=False)
    assert read_channels(path).h.shape == (1, 1, 9)


@pytest.mark.parametrize("h", ["text", np.zeros((0, 3)), {"a": 1.0}, np.array([1.0, "a"], object)])
def test_matlab_7_3_text_structs_cells_and_empty_arrays_are_refused(h, tmp_path):
    with pytest.raises(UserError, match="h must be a full array of numbers"):
        read_channels(save_v73(tmp_path / "c.mat", h=h, g=np.ones((1, 4))))


def test_a_huge_matlab_7_3_file_is_refused_before_it_is_read(tmp_path):
    with h5py.File(path := save_v73(tmp_path / "c.mat", g=np.ones((2, 3))), "r+") as file:
        file.create_dataset("h", (10**6, 10**6), float, chunks=(100, 100))
    with pytest.raises(UserError, match="over 2 GB"):
        read_channels(path)


def test_a_damaged_matlab_7_3_file_never_gives_a_traceback(tmp_path):
    path = save_v73(tmp_path / "c.mat", h=np.ones((2, 3), complex), g=np.ones((2, 3)))
    whole = path.read_bytes()
    spoilt = [whole[:length] for length in range(0, len(whole) - 8, 61)]
    spoilt += [whole.replace(mark, b"????") for mark in (b"\x89HDF", b"TREE", b"HEAP", b"SNOD")]
    for content in spoilt:
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"c\.mat cannot be read"):
            read_channels(path)


@pytest.mark.parametrize("antennas", [1, 500])
def test_vehicles_with_one_channel_take_turns(antennas):
    h = np.tile(draw_problem(antennas, 1).h, (10, 1))
    rate = np.log2(1 + 0.01 * np.linalg.norm(h[0]) ** 2 / 1e-12)
    problem = Link(antennas=antennas, power_dbm=10).problem(h, h)
    uses, own = shortest_uplink(problem, np.full(10, 80.0))
    np.testing.assert_allclose([uses / 10, *own], 80 / rate)


def test_vehicles_with_orthogonal_channels_send_together():
    problem = Link(antennas=4, power_dbm=10).problem(1e-3 * np.eye(4), np.eye(4))
    assert shortest_uplink(problem, np.full(4, 80.0))[0] == pytest.approx(80 / np.log2(10_001))


@pytest.mark.parametrize(("antennas", "power_dbm"), [(2, 0), (64, 0), (8, -100), (3, 40)])
def test_the_uplink_is_the_best_decoding_order_and_within_capacity(antennas, power_dbm):
    problem, bits = draw_problem(antennas, 4, power_dbm=power_dbm), np.array([5e3, 1e3, 2e3, 4e3])

    def capacity(group):
        h = problem.h[list(group)] * np.sqrt(problem.power_w / problem.server_noise_w)
        return np.linalg.slogdet(np.eye(antennas) + h.T @ h.conj())[1] / np.log(2)

    orders = list(itertools.permutations(range(4)))
    best = min(
        max(bits[o[i]] / (capacity(o[i:]) - capacity(o[i + 1 :])) for i in range(4)) for o in orders
    )
    assert uplink_uses(problem, bits).max() == pytest.approx(best, rel=1e-6)


def test_the_downlink_to_one_vehicle_is_its_matched_beams_capacity():
    problem = draw_problem(16, 1)
    rate = np.log2(1 + 2 * np.linalg.norm(problem.g) ** 2 / 1e-12)
    assert downlink_uses(problem, 1000, 2) == pytest.approx(1000 / rate)
