"""An Open3D window that steps through frames."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb

from v2x_fl.common.extras import require
from v2x_fl.errors import UserError
from v2x_fl.geometry.boxes import EDGES, corners
from v2x_fl.pipeline.view import FrameList
from v2x_fl.report.scenes import FrameView

_STEPS = {262: 1, 263: -1, 264: 10, 265: -10}  # GLFW's right, left, down and up
KEYS = "Right and left step a frame, down and up ten. S saves a picture, and Q closes."


def browse(frames: FrameList) -> None:
    """Open the window, and return when it is closed."""
    read, count, index = frames.read, len(frames.frames), frames.start
    o3d = require("open3d", "view")
    window = o3d.visualization.VisualizerWithKeyCallback()
    if not window.create_window("v2x-fl view", 1280, 720):
        raise UserError("No window can be opened on this display. Pass png=true to save a picture.")
    shown = [(index, read(index))]

    def step(by: int, _: Any = None) -> bool:
        at = (shown[-1][0] + by) % count
        shown[:] = [(at, view := read(at))]
        window.clear_geometries()
        for geometry in _geometries(o3d, view):
            window.add_geometry(geometry, reset_bounding_box=not by)  # keep the user's view
        counts = ", ".join(f"{source}: {len(boxes)}" for source, boxes in view.boxes.items())
        print(f"{at + 1}/{count} {view.folder.name} {view.frame_id}. {counts}", flush=True)
        return True

    def save(_: Any) -> bool:
        frames.out.mkdir(parents=True, exist_ok=True)
        path = frames.picture_stem(shown[-1][0])
        window.capture_screen_image(f"{path}-3d.png", do_render=True)
        print(f"Saved {path}-3d.png", flush=True)
        return False

    try:
        for key, by in _STEPS.items():
            window.register_key_callback(key, partial(step, by))
        window.register_key_callback(ord("S"), save)
        window.get_render_option().point_size = 2
        print(KEYS)
        step(0)
        view = window.get_view_control()
        view.set_lookat([18, 0, -1])
        view.set_front([-0.85, 0, 0.5])
        view.set_up([0, 0, 1])
        view.set_zoom(0.22)
        window.run()
    finally:
        window.destroy_window()


def _geometries(o3d: Any, view: FrameView) -> list[Any]:
    vectors, points = (
        o3d.utility.Vector3dVector,
        view.folder.scan(view.frame_id)[:, :3].astype(float),
    )
    cloud = o3d.geometry.PointCloud(vectors(points))
    cloud.colors = vectors(colormaps["bone_r"]((points[:, 2] + 3.2) / 3.2)[:, :3].clip(max=0.7))
    geometries = [cloud] if len(points) else []
    for source, (colour, _) in view.styles().items():
        if len(boxes := view.boxes[source]):
            edges = np.vstack([EDGES, [[4, 7], [5, 6]]])  # a cross marks the front
            lines = (edges + 8 * np.arange(len(boxes))[:, None, None]).reshape(-1, 2)
            outline = o3d.geometry.LineSet(
                vectors(corners(boxes).reshape(-1, 3)), o3d.utility.Vector2iVector(lines)
            )
            geometries.append(outline.paint_uniform_color(to_rgb(colour)))
    return geometries
