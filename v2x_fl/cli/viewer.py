"""An Open3D window that steps through frames, or plays them."""

import time
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.extras import require
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import EDGES, corners
from v2x_fl.geometry.pose import Pose
from v2x_fl.pipeline.view import STEP_S, FrameList
from v2x_fl.report.scenes import FrameView, fleet_colour

_STEPS = {262: 1, 263: -1, 264: 10, 265: -10}  # GLFW's right, left, down and up
KEYS = "Right and left step a frame, down and up ten. Space plays, S saves a picture, and Q closes."


def browse(frames: FrameList) -> None:
    """Open the window, and return when it is closed."""
    read, count, index = frames.read, len(frames.steps), frames.start
    # A fleet is drawn about where it starts, since OpenGL's floats are too coarse for a map's.
    centre_m = read(index)[0].world_from_lidar.translation_m if frames.is_fleet else None
    o3d = require("open3d", "view")
    window = o3d.visualization.VisualizerWithKeyCallback()
    if not window.create_window("v2x-fl view", 1280, 720):
        raise UserError("No window can be opened on this display. Pass png=true to save a picture.")
    shown, due_s = [index], [np.inf]  # the time of the next step, while it plays

    def step(by: int, _: Any = None) -> bool:
        shown[0] = at = (shown[0] + by) % count
        views = read(at)
        window.clear_geometries()
        for geometry in (g for own in views for g in _geometries(o3d, own, centre_m)):
            window.add_geometry(geometry, reset_bounding_box=not by)  # keep the user's view
        counts = (f"{key}: {sum(len(own.boxes[key]) for own in views)}" for key in views[0].boxes)
        print(f"{at + 1}/{count} {frames.title(at)}. {', '.join(counts)}", flush=True)
        return True

    def play_or_pause(_: Any) -> bool:
        due_s[0] = 0 if np.isinf(due_s[0]) else np.inf
        return False

    def step_if_due(_: Any) -> bool:
        if (now_s := time.monotonic()) < due_s[0]:
            time.sleep(0.005)  # Open3D calls this without a pause
            return False
        due_s[0] = now_s + STEP_S
        return step(1)

    def save(_: Any) -> bool:
        frames.out.mkdir(parents=True, exist_ok=True)
        path = frames.picture_stem(shown[0])
        window.capture_screen_image(f"{path}-3d.png", do_render=True)
        print(f"Saved {path}-3d.png", flush=True)
        return False

    try:
        for key, by in _STEPS.items():
            window.register_key_callback(key, partial(step, by))
        window.register_key_callback(ord("S"), save)
        window.register_key_callback(ord(" "), play_or_pause)
        window.register_animation_callback(step_if_due)
        window.get_render_option().point_size = 2
        print(KEYS)
        step(0)
        view = window.get_view_control()
        view.set_lookat([0 if frames.is_fleet else 18, 0, -1])
        view.set_front([-0.3, 0, 1] if frames.is_fleet else [-0.85, 0, 0.5])
        view.set_up([0, 0, 1])
        view.set_zoom(0.5 if frames.is_fleet else 0.22)
        window.run()
    finally:
        window.destroy_window()


def _geometries(o3d: Any, view: FrameView, centre_m: FloatArray | None) -> list[Any]:
    """With a centre, in the world's axes about it, and in the vehicle's colour."""
    vectors, points = (
        o3d.utility.Vector3dVector,
        view.folder.scan(view.frame_id)[:, :3].astype(float),
    )
    cloud = o3d.geometry.PointCloud(vectors(points))
    cloud.colors = vectors(colormaps["bone_r"]((points[:, 2] + 3.2) / 3.2)[:, :3].clip(max=0.7))
    if centre_m is not None:
        cloud.paint_uniform_color(to_rgb(fleet_colour(view.number)))
    geometries = [cloud] if len(points) else []
    for source, (colour, _) in view.styles().items():
        if len(boxes := view.boxes[source]):
            edges = np.vstack([EDGES, [[4, 7], [5, 6]]])  # a cross marks the front
            lines = (edges + 8 * np.arange(len(boxes))[:, None, None]).reshape(-1, 2)
            outline = o3d.geometry.LineSet(
                vectors(corners(boxes).reshape(-1, 3)), o3d.utility.Vector2iVector(lines)
            )
            geometries.append(outline.paint_uniform_color(to_rgb(colour)))
    if centre_m is not None:
        pose = Pose(np.eye(3), -centre_m) @ view.world_from_lidar
        geometries = [geometry.transform(pose.matrix) for geometry in geometries]
    return geometries
