"""TR 37.885's channel against its tables, at 5.9 GHz and 100 m, where ℓ = 0.839."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.special import j0

from v2x_fl.errors import UserError
from v2x_fl.wireless.channels import Places, Scene, draw_channels
from v2x_fl.wireless.paths import Multipath, Paths
from v2x_fl.wireless.trajectory import RecordedTrajectory
from v2x_fl.wireless.urban import Urban, blockage_db, large_scale

RNG = np.random.default_rng
TOP_HZ = 10 * 5.9e9 / 299_792_458
PLACE_M = np.array([60, np.sqrt(80**2 - 3.3**2), -3.3])


def scene(seed):
    """In sight, behind a van, and behind a building, at 10 m/s on a random course."""
    course = np.exp(2j * np.pi * RNG(seed).random())
    places = Places(
        np.tile(PLACE_M, (3, 1)),
        np.full(3, 10.0),
        np.array([True, True, False]),
        np.tile([course.real, course.imag, 0], (3, 1)),
        np.array([np.nan, -2.5, np.nan]),
    )
    return Scene(1, 3, 500, lambda _: places, seed)


@cache
def draws():
    """For each state, its paths in 700 towns."""
    return list(zip(*(Urban()(scene(s), RNG(s + 1000)).paths for s in range(700)), strict=True))


def shares(paths):
    return np.abs(paths.gain) ** 2 / (np.abs(paths.gain) ** 2).sum()


@pytest.mark.parametrize(
    ("state", "mean_db", "deviation_db"), [(0, 86.2, 3), (1, 91.2, 5), (2, 111.4, 4)]
)
def test_mean_gain_is_the_path_loss_with_shadowing_and_blockage(state, mean_db, deviation_db):
    loss_db = [-20 * np.log10(np.linalg.norm(paths.gain)) for paths in draws()[state]]
    assert np.mean(loss_db) == pytest.approx(mean_db, abs=0.5)
    assert np.std(loss_db) == pytest.approx(deviation_db, abs=0.5)


@pytest.mark.parametrize(("state", "mean_db", "deviation_db"), [(0, 3.48, 2), (1, 0, 4.5)])
def test_the_direct_ray_has_the_k_factor_and_points_at_the_vehicle(state, mean_db, deviation_db):
    direct = np.array([shares(paths)[-1] for paths in draws()[state]])
    k_db = 10 * np.log10(direct / (1 - direct))
    np.testing.assert_allclose([k_db.mean(), k_db.std()], [mean_db, deviation_db], atol=0.4)
    np.testing.assert_allclose(draws()[state][0].direction[-1], PLACE_M / 100)
    assert not any(paths.gain[-1] for paths in draws()[2])


@pytest.mark.parametrize(("state", "mean"), [(0, -7.668), (1, -7.336), (2, -7.252)])
def test_delay_spread_is_the_tables(state, mean):
    """The standard's scaling for a direct ray is a fit, so it holds only within a quarter."""
    spreads_s = [np.sqrt(np.cov(p.delay_s, aweights=shares(p), ddof=0)) for p in draws()[state]]
    assert np.log10(spreads_s).mean() == pytest.approx(mean, abs=0.1)


@pytest.mark.parametrize(("state", "mean"), [(0, 1.516), (1, 1.616), (2, 1.743)])
def test_azimuth_spread_is_the_tables(state, mean):
    def circular_deg(paths):
        turns = np.exp(1j * np.arctan2(*paths.direction.T[1::-1]))
        return np.degrees(np.sqrt(-2 * np.log(abs(shares(paths) @ turns))))

    assert np.log10(np.median(list(map(circular_deg, draws()[state])))) == pytest.approx(
        mean, abs=0.1
    )


@pytest.mark.parametrize("state", range(3))
def test_the_doppler_spectrum_is_clarkes_over_all_courses(state):
    assert 0.99 * TOP_HZ < max(abs(paths.doppler_hz).max() for paths in draws()[state]) <= TOP_HZ
    lags_s = np.array([0.16e-3, 0.5e-3, 1e-3, 1.9e-3, 3e-3])
    correlations = [
        shares(paths) @ np.exp(2j * np.pi * np.outer(paths.doppler_hz, lags_s))
        for paths in draws()[state]
    ]
    expected = j0(2 * np.pi * TOP_HZ * lags_s)
    np.testing.assert_allclose(np.mean(correlations, axis=0), expected, atol=0.06)


def test_driving_at_the_server_raises_the_direct_ray_and_moving_scatterers_widen_the_rest():
    places = Places(np.array([[-50.0, 0, 0]]), np.zeros(1), np.array([True]))
    ahead = Scene(1, 1, 500, lambda _: places)
    assert Urban(speed_mps=10)(ahead, RNG(0)).paths[0].doppler_hz[-1] == pytest.approx(TOP_HZ)
    assert not Urban()(ahead, RNG(0)).paths[0].doppler_hz.any()
    shifts_hz = Urban(scatterer_speed_mps=10)(ahead, RNG(0)).paths[0].doppler_hz
    assert shifts_hz[-1] == 0 < abs(shifts_hz).max() < 2 * TOP_HZ


@pytest.mark.parametrize(("state", "length_m"), [("in sight", 10), ("behind a building", 13)])
def test_shadowing_is_correlated_over_distance_and_with_the_delay_spread(state, length_m):
    apart_m = np.array([0, 3, length_m, 60])
    both = [
        [large_scale(state, PLACE_M + d * np.array([0.6, 0.8, 0]), 5.9, seed) for d in apart_m]
        for seed in range(600)
    ]
    shadowing_db = np.array([[own[0] for own in town] for town in both])
    expected = np.exp(-apart_m / length_m)
    np.testing.assert_allclose(np.corrcoef(shadowing_db.T)[0], expected, atol=0.1)
    with_delay = np.corrcoef(shadowing_db[:, 0], np.log([town[0][1].delay_s for town in both]))
    assert with_delay[0, 1] == pytest.approx(-0.4 if length_m == 10 else -0.7, abs=0.1)


@pytest.mark.parametrize(
    ("distance_m", "top_m", "expected_db"),
    [(100, -3.5, (0, 0)), (100, -1, (5, 4)), (100, 1, (9, 4.5)), (1000, -1, (9, 4))],
)
def test_blockage_follows_the_heights(distance_m, top_m, expected_db):
    rng = RNG(0)
    loss_db = [blockage_db(np.array([distance_m, 0, -3.3]), top_m, rng) for _ in range(4000)]
    np.testing.assert_allclose([np.mean(loss_db), np.std(loss_db)], expected_db, atol=0.25)


def write_drive(folder, **more):
    """One car that faces along y, for four seconds."""
    for kind in ("velodyne", "state"):
        (folder / "car" / kind).mkdir(parents=True)
    for time_s in range(4):
        pose = [[0, -1, 0, time_s], [1, 0, 0, 0], [0, 0, 1, 2], [0, 0, 0, 1]]
        state = {"time_s": time_s, "world_from_lidar": pose, "speed_mps": 3}
        state |= {"roadside_unit_m": [0, 0, 5], "line_of_sight": True} | more
        (folder / f"car/state/{time_s}.json").write_text(json.dumps(state))
    return folder


def test_a_drive_without_velocities_follows_the_heading(tmp_path):
    old = RecordedTrajectory(write_drive(tmp_path / "old"), ["car"])(0)
    np.testing.assert_allclose(old.course, [[0, 1, 0]], atol=1e-12)
    assert np.isnan(old.blocker_top_m).all()
    new = write_drive(tmp_path / "new", velocity_mps=[-3, 0, 0], blocker_top_m=3.5)
    places = RecordedTrajectory(new, ["car"])(0)
    assert (places.course.tolist(), places.blocker_top_m.tolist()) == ([[-1, 0, 0]], [-1.5])


def test_another_fleet_borrows_the_tracks_from_later_starts(tmp_path):
    drive = RecordedTrajectory(write_drive(tmp_path), ["a", "b"])
    assert [drive(s).from_server_m[:, 0].tolist() for s in (0, 3)] == [[0, 2], [3, 1]]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"delay_s": np.zeros(3)}, "shapes"),
        ({"doppler_hz": np.array([0, np.nan])}, "NaN"),
        ({"direction": np.ones((2, 3))}, "unit vectors"),
        ({"gain": np.array([-80.0, -90])}, "decibels"),
    ],
)
def test_a_users_faulty_paths_are_named(change, fault):
    paths = Paths(np.full(2, 1e-4), np.zeros(2), np.zeros(2), np.eye(2, 3))._replace(**change)
    with pytest.raises(UserError, match=fault):
        draw_channels(lambda scene, rng: Multipath([paths], np.zeros(1)), Scene(1, 1, 4), RNG(0))
