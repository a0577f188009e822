import json

import numpy as np
import pytest
import shapely
from PIL import Image
from support import build, real, succeed
from v2x_fl.data_tools.embedded.roads import NETWORK_FILE, build_roads
from v2x_fl.data_tools.embedded.simulator import LineOfSight
from v2x_fl.data_tools.embedded.world import World
from v2x_fl.data_tools.scenario import Episode

from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import contain, enlarged
from v2x_fl.geometry.overlap import iou
from v2x_fl.geometry.pose import Pose
from v2x_fl.kitti.folder import open_fleet

STRAIGHT_ROAD = """<?xml version="1.0"?>
<OpenDRIVE><header revMajor="1" revMinor="4"/>
<road name="" length="150" id="1" junction="-1">
<planView><geometry s="0" x="0" y="0" hdg="0.4" length="150"><line/></geometry></planView>
<lanes><laneSection s="0"><center><lane id="0" type="none"/></center>
<right><lane id="-1" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></right>
</laneSection></lanes></road></OpenDRIVE>"""


def state(folder, frame_id):
    return json.loads(folder.path("state", frame_id).read_text())


def world_boxes(folder, split):
    """By object id, where it was last seen."""
    boxes = {}
    for frame_id in folder.ids(split):
        frame = state(folder, frame_id)
        matrix = np.array(frame["world_from_lidar"])
        moved = Pose(matrix[:3, :3], matrix[:3, 3]).apply_to_boxes(
            folder.annotations[frame_id].boxes_lidar
        )
        boxes |= dict(zip(frame["object_ids"], moved, strict=False))
    return boxes


def test_folders_meet_openpcdets_loader(smoke_data):
    """Read as it reads: by position, split at single spaces."""
    roots = sorted(smoke_data.glob("vehicle_*"))
    assert len(roots) == 4
    for root in roots:
        lists = [
            (root / f"ImageSets/{split}.txt").read_text().split()
            for split in ("train", "val", "test")
        ]
        assert lists == [[f"{i:06d}" for i in range(8)], [f"{i:06d}" for i in range(8, 14)], []]
        for frame_id in lists[0] + lists[1]:
            calib, labels, plane = (
                (root / f"training/{kind}/{frame_id}.txt").read_text().splitlines()
                for kind in ("calib", "label_2", "planes")
            )
            p2, _, r0, to_camera = (np.array(line.split(" ")[1:], float) for line in calib[2:6])
            assert Image.open(root / f"training/image_2/{frame_id}.png").size == (1242, 375)
            assert [float(value) for value in plane[3].split()] == [0, -1, 0, 1.7]
            assert {len(line.split(" ")) for line in labels} == {15}
            points = np.fromfile(root / f"training/velodyne/{frame_id}.bin", np.float32).reshape(
                -1, 4
            )
            camera = (
                points[:, :3] @ to_camera.reshape(3, 4)[:, :3].T + to_camera[3::4]
            ) @ r0.reshape(3, 3).T
            pixels = camera @ p2.reshape(3, 4)[:, :3].T + p2[3::4]
            pixels = (pixels[:, :2] / pixels[:, 2:]).clip(0, [1241, 374])
            for line in labels:
                _, _, alpha, *box, h, w, length, x, y, z, turn = map(float, line.split(" ")[1:])
                dx, dy, dz = (camera - [x, y - h / 2, z]).T
                local = [
                    dx * np.cos(turn) - dz * np.sin(turn),
                    dy,
                    dx * np.sin(turn) + dz * np.cos(turn),
                ]
                beyond_m = (np.abs(local).T - np.array([length, h, w]) / 2).max(axis=1)
                assert beyond_m.min() < 0.101
                assert np.cos(turn - np.arctan2(x, z) - alpha) == pytest.approx(1)
                inside = pixels[beyond_m < 0]
                assert (
                    not any(box)
                    or (
                        (inside > np.array(box[:2]) - 0.1) & (inside < np.array(box[2:]) + 0.1)
                    ).all()
                )


def test_vehicles_agree_on_where_parked_cars_are_and_val_has_new_ones(smoke_data):
    fleet, traffic = open_fleet(smoke_data), build("scenario").traffic
    moving = (
        4 + traffic.cars + traffic.vans + traffic.trucks + traffic.cyclists + traffic.pedestrians
    )
    parked, agreements = {"train": {}, "val": {}}, 0
    for split, seen in parked.items():
        for folder in fleet:
            for object_id, box in world_boxes(folder, split).items():
                if object_id >= moving:
                    agreements += object_id in seen
                    np.testing.assert_allclose(box, seen.setdefault(object_id, box), atol=1e-3)
    assert agreements > 5
    assert not parked["train"].keys() & parked["val"].keys()
    train, val = (np.array(list(seen.values())) for seen in parked.values())
    assert iou(train, val)[1].max() < 0.97


def test_states_hold_time_and_speed(smoke_data):
    for folder in open_fleet(smoke_data):
        states = [state(folder, frame_id) for frame_id in folder.ids("all")]
        assert [s["time_s"] for s in states] == [*range(10, 18), *range(28, 34)]
        positions_m = np.array([s["world_from_lidar"] for s in states[:8]])[:, :3, 3]
        driven_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum()
        assert driven_m == pytest.approx(
            np.trapezoid([s["speed_mps"] for s in states[:8]]), rel=0.15, abs=1
        )


def test_the_default_world_is_full_and_its_val_large(tmp_path):
    succeed("collect", "recording.train_s=1", "seed=11", f"out={tmp_path}")
    vehicles = json.loads((tmp_path / "dataset.json").read_text())["vehicles"].values()
    assert min(counts["val_cars"] for counts in vehicles) >= 300
    assert np.mean([counts["val_cars"] / counts["val_frames"] for counts in vehicles]) >= 5
    fleet = open_fleet(tmp_path)
    names = {
        name
        for folder in fleet
        for frame in folder.annotations.values()
        for name in frame.labels.names
    }
    assert names >= {"Car", "Van", "Truck", "Pedestrian", "Cyclist"}
    assert {state(folder, i)["line_of_sight"] for folder in fleet for i in folder.ids("val")} == {
        True,
        False,
    }


def test_the_generated_map_has_town02s_scale(tmp_path):
    roads = build_roads("generated", tmp_path, np.random.default_rng(0))
    forks = {edge.split("-")[1] for edge, onward in roads.successors.items() if len(onward) > 1}
    assert len(forks) == 8
    np.testing.assert_allclose(roads.surface.bounds, [-4.3, -4.3, 204.3, 204.3], atol=0.1)
    assert 'width="4.00"' in (tmp_path / NETWORK_FILE).read_text()


@pytest.mark.parametrize("name", ["generated", "Town02", "Town10HD", "straight"])
def test_traffic_drives_forward_on_the_road_without_crashing(name, tmp_path):
    changes = []
    if name == "straight":
        (tmp_path / "road.xodr").write_text(STRAIGHT_ROAD)
        changes = [
            f"scenario.map={tmp_path}/road.xodr",
            "scenario.traffic.cars=0",
            "scenario.traffic.cyclists=0",
        ]
    elif name != "generated":
        changes = [f"scenario.map={real(f'maps/{name}.xodr')}"]
    world = World(build("scenario", *changes), tmp_path)
    moments = list(world.moments([Episode("train", range(100, 900, 5))]))
    fleet = np.array([moment.placements[:4] for moment in moments])
    here = np.isfinite(fleet[..., 0])
    assert here[-40:].mean() > 0.5
    assert shapely.contains_xy(world.scenery.street, *fleet[here][:, :2].T).all()
    step = np.diff(fleet, axis=0)
    forward_m = step[..., 0] * np.cos(fleet[1:, :, 3]) + step[..., 1] * np.sin(fleet[1:, :, 3])
    assert np.nanmedian(forward_m) > 2  # in half a second
    sizes_m = np.array([actor.size_m for actor in moments[0].cast.actors])
    is_car = np.array([actor.name == "Car" for actor in moments[0].cast.actors])
    crashes = 0
    for moment in moments:
        boxes = np.insert(moment.placements, [3], sizes_m, axis=1)[
            is_car & np.isfinite(moment.placements[:, 0])
        ]
        crashes += (np.triu(iou(boxes, boxes)[0], 1) > 0.05).sum()
    assert crashes < 0.05 * len(moments)


def test_line_of_sight_matches_building_outlines(tmp_path):
    world = World(build("scenario", "scenario.roadside_unit_m=[0,70,4.5]"), tmp_path)
    sight = LineOfSight(world)
    # The first twelve triangles are the main block, which is taller than both antennas.
    blocks = [
        Pose.upright(*place).apply(mesh[:12]).reshape(-1, 3)
        for mesh, place in world.scenery.buildings
    ]
    built = shapely.union_all([shapely.MultiPoint(block[:, :2]).convex_hull for block in blocks])
    spots = [
        xy
        for xy in np.random.default_rng(0).uniform(0, 120, (300, 2))
        if built.distance(shapely.Point(xy)) > 2
    ]
    expected = [not built.intersects(shapely.LineString([xy, (0, 70)])) for xy in spots]
    assert 0.1 < np.mean(expected) < 0.9
    assert [sight.clear_from(np.array([*xy, 4.2])) for xy in spots] == expected


def test_a_full_circle_is_scanned_and_labelled_on_request(tmp_path):
    succeed(
        "collect",
        "experiment=smoke",
        "scenario.vehicles=1",
        "scenario.lidar.horizontal_fov_deg=360",
        f"out={tmp_path}",
    )
    (folder,) = open_fleet(tmp_path)
    boxes, points = folder.annotations["000003"].boxes_lidar, folder.scan("000003")
    assert np.histogram(np.arctan2(points[:, 1], points[:, 0]), 8, (-np.pi, np.pi))[0].min() > 3000
    assert (boxes[:, 0] < -5).any()
    assert folder.labelled("000003", boxes).all()
    assert contain(enlarged(boxes, 0.101), points).any(axis=1).all()


def test_a_collection_cut_short_is_refused_then_redone_to_the_same_bytes(smoke_data, tmp_path):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build("collector", "experiment=smoke")(tmp_path, interrupt)
    for data in (tmp_path, tmp_path / "vehicle_0"):
        with pytest.raises(UserError, match="cut short"):
            open_fleet(data)
    succeed("collect", "experiment=smoke", f"out={tmp_path}")
    ours, theirs = (
        {p.relative_to(root): p.read_bytes() for p in root.rglob("*.*")}
        for root in (tmp_path, smoke_data)
    )
    assert ours == theirs
