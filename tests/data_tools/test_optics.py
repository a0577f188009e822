"""Weather and materials, against closed forms and LISA's particle-by-particle method."""

import numpy as np
import pytest
from scipy.integrate import quad
from support import build

from v2x_fl.data_tools.embedded.world import EpisodeWorld, World
from v2x_fl.data_tools.optics import LEAST_POWER, Optics
from v2x_fl.data_tools.recording import Episode
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.geometry.pose import Pose

# N₀, Λ and the refractive index at 5 mm/h
PARTICLES = {
    "rain": (8000, 4.1 * 5**-0.21, 1.328),
    "snow": (7600 * 5**-0.87, 2.55 * 5**-0.48, 1.3031),
}


def test_clear_air_has_the_data_sheets_range_and_fog_shortens_it():
    ranges_m, rng = np.arange(1, 200, 0.5), np.random.default_rng(0)

    def reach_m(reflectance, **options):
        return ranges_m[np.isfinite(Optics(**options).returns(ranges_m, reflectance, rng)[0])].max()

    assert reach_m(0.8, weather="clear") == pytest.approx(120, abs=0.5)
    assert reach_m(0.05, weather="clear") == pytest.approx(30, abs=0.5)
    # Light is down to a twentieth after the visibility, here on the way out and back.
    assert reach_m(0.8, weather="fog", visibility_m=2 * 120 / 20**0.5) == pytest.approx(
        26.8, abs=0.5
    )


@pytest.mark.parametrize("weather", PARTICLES)
def test_particles_match_drawing_every_one(weather):
    (n_0, slope, index), beams, target_m, rng = (
        PARTICLES[weather],
        60_000,
        8,
        np.random.default_rng(0),
    )
    optics = Optics(weather=weather, rate_mm_h=5)
    alpha = quad(lambda d_mm: 2 * np.pi * (d_mm / 2e3) ** 2 * n_0 * np.exp(-slope * d_mm), 0, 50)[0]
    assert optics.extinction_per_m == pytest.approx(alpha)

    cone_m3 = np.pi / 3 * target_m * (3e-3 * target_m / 2) ** 2
    count = rng.poisson(beams * cone_m3 * n_0 / slope * np.exp(-slope * 0.05))
    r_m, d_mm = target_m * rng.random(count) ** (1 / 3), 0.05 + rng.exponential(1 / slope, count)
    powers = ((index - 1) / (index + 1)) ** 2 * np.exp(-2 * alpha * r_m) / r_m**2
    powers *= np.minimum(d_mm / (3 * r_m), 1) ** 2 * (r_m > 1.5)
    wins = powers > max(0.005 * np.exp(-2 * alpha * target_m) / target_m**2, LEAST_POWER)

    measured_m, _ = optics.returns(np.full(beams, float(target_m)), 0.005, rng)
    clutter_m = measured_m[measured_m < target_m - 0.5]
    assert wins.sum() > 150
    assert len(clutter_m) == pytest.approx(wins.sum(), abs=4 * np.sqrt(2 * wins.sum()))
    assert clutter_m.mean() == pytest.approx(r_m[wins].mean(), abs=0.2)


def test_snow_on_a_finished_scan_also_shows_against_the_sky():
    lidar, rng = build("scenario").lidar, np.random.default_rng(0)
    down = np.sin(-lidar.elevations_rad)[:, None] * np.ones(len(lidar.azimuths_rad))
    ranges_m = np.where(down > 0.1, 1.7 / down, np.inf)
    snow, scan = Optics(weather="snow", rate_mm_h=1), lidar.measure(ranges_m, rng)
    misses = lidar.misses(scan)
    assert len(misses) == ranges_m.size - len(scan)
    direct = lidar.measure_by_power(ranges_m, np.full(down.shape, 0.8), snow, rng)
    expected, found = (
        np.sum(own[:, 2] > -0.1) for own in (direct, snow.applied_to(scan, misses, rng))
    )
    assert expected > 50
    assert found == pytest.approx(expected, abs=4 * (2 * expected) ** 0.5)


def test_weather_comes_in_its_share_of_the_episodes_and_needs_naming():
    optics = Optics(weather="fog", weather_share=0.5)
    assert [optics.in_episode(k).weather for k in range(4)] == ["clear", "fog"] * 2
    with pytest.raises(ValueError, match="rate_mm_h does nothing without weather"):
        Optics(rate_mm_h=20)


def test_black_paint_hides_far_cars_and_glass_only_their_windows(tmp_path):
    world = World(build("scenario", "scenario.lidar.horizontal_fov_deg=360"), tmp_path)
    plain, episode = world.scenario, Episode(0, "train", range(20, 21))
    (snapshot,) = EpisodeWorld(world, episode).snapshots(episode.ticks, 0)
    pose = Pose.from_matrix(snapshot.world_from_actor[0]) @ Pose.upright(0, 0, 1.7, 0)

    def on_cars(**options):
        """The range of each point on another car, and its height as a share of the car's."""
        world.scenario = plain.model_copy(update={"optics": Optics(weather="clear", **options)})
        town = EpisodeWorld(world, episode)
        points, bodies = (
            town.scan(snapshot, pose, plain.lidar, np.random.default_rng(0)),
            town.bodies(snapshot),
        )
        boxes = bodies.upright_boxes(pose.inverse())[1:][bodies.names[1:] == "Car"]
        car, point = np.nonzero(contain(enlarged(boxes, 0.05), points))
        shares = 0.5 + (points[point, 2] - boxes[car, 2]) / boxes[car, 5]
        return np.linalg.norm(points[point, :3], axis=1)[shares > 0.2], shares[shares > 0.2]

    bright_m, heights = on_cars(dark_share=0, glass_loss=0)
    assert bright_m.max() > 40
    assert 20 < on_cars(dark_share=1, glass_loss=0)[0].max() < 30.3
    left = on_cars(dark_share=0, glass_loss=1)[1]
    assert (left < 0.55).sum() == pytest.approx((heights < 0.55).sum(), rel=0.02)
    assert (left > 0.78).sum() < 0.5 * (heights > 0.78).sum()
