"""What a server holds besides its world: blueprints, and a mesh for walkers to navigate."""

import struct

import carla

_INT, _FLOAT, _STRING = (
    int(getattr(carla.ActorAttributeType, kind)) for kind in ("Int", "Float", "String")
)
VEHICLES = {  # base type, wheels, KITTI class
    "vehicle.tesla.model3": ("car", 4, "Car"),
    "vehicle.mini.cooper_s": ("", 4, "Car"),
    "vehicle.mercedes.sprinter": ("van", 4, "Van"),
    "vehicle.mitsubishi.fusorosa": ("Bus", 4, "Truck"),
    "vehicle.gazelle.omafiets": ("bicycle", 2, "Cyclist"),
}
_ATTRIBUTES = {
    **{
        name: {"base_type": base, "number_of_wheels": wheels}
        for name, (base, wheels, _) in VEHICLES.items()
    },
    "walker.pedestrian.0001": {},
    "controller.ai.walker": {},
    "sensor.other.collision": {},
    "sensor.camera.rgb": {"image_size_x": 800, "image_size_y": 600, "fov": 90.0},
    "sensor.lidar.ray_cast": {
        "channels": 32,
        "range": 10.0,
        "points_per_second": 56000,
        "rotation_frequency": 10.0,
        "upper_fov": 10.0,
        "lower_fov": -30.0,
        "horizontal_fov": 360.0,
        "sensor_tick": 0.0,
        "atmosphere_attenuation_rate": 0.004,
        "dropoff_general_rate": 0.45,
        "dropoff_intensity_limit": 0.8,
        "dropoff_zero_intensity": 0.4,
        "noise_stddev": 0.0,
    },
}


def attributes(name):
    """Rows of id, type and value."""
    kinds = {int: _INT, float: _FLOAT, str: _STRING}
    values = _ATTRIBUTES.get(name, {}) | {"role_name": "default"}
    return [[key, kinds[type(value)], str(value)] for key, value in values.items()]


def definitions():
    return [
        [uid, name, name.replace(".", ","), [[*row, [], True, False] for row in attributes(name)]]
        for uid, name in enumerate(_ATTRIBUTES, start=1)
    ]


def navigation_mesh(half_m=400.0):
    """One square of pavement, as a Detour tile set. Its y is up."""
    low, high = (-half_m, -1, -half_m), (half_m, 1, half_m)
    counts = (1, 4, 4, 1, 0, 2, 0, 0, 1)  # polygons, corners, links, details…
    tile = struct.pack("<4s14i10f", b"VAND", 7, 0, 0, 0, 0, *counts, 1.8, 0.3, 0.5, *low, *high, 1)
    for x, z in ((-1, -1), (-1, 1), (1, 1), (1, -1)):
        tile += struct.pack("<3f", x * half_m, 0, z * half_m)
    tile += struct.pack("<I6H12xHBB", 0, 0, 1, 2, 3, 0, 0, 2, 4, 1)  # flagged as a sidewalk
    tile += bytes(4 * 12) + struct.pack("<IIBB2x", 0, 0, 0, 2) + bytes([0, 1, 2, 0, 0, 2, 3, 0])
    header = struct.pack("<4sii5fii", b"TESM", 1, 1, *low, 2 * half_m, 2 * half_m, 4, 1024)
    return header + struct.pack("<Ii", 1 << 12, len(tile)) + tile
