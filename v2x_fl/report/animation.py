"""A fleet's drive from above, as a GIF."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from v2x_fl.common.arrays import FloatArray
from v2x_fl.common.files import replacing_file
from v2x_fl.report.plots import COLOURS
from v2x_fl.report.scenes import FrameView, box_lines, fleet_colour

_SIDE_PX = 720
_MARGIN_M = 45.0  # beyond the vehicles
_PALETTE = ("#ffffff", *COLOURS)
_BLACK = _PALETTE.index("#000000")


def draw_instant(views: Sequence[FrameView], places_m: FloatArray, title: str) -> Image.Image:
    """Each vehicle's scan and boxes in the world's frame.

    Args:
        places_m: (n, 2) that must be in view. An episode's keep its picture still.
    """
    low_m, high_m = places_m.min(axis=0), places_m.max(axis=0)
    scale = _SIDE_PX / ((high_m - low_m).max() + 2 * _MARGIN_M) * np.array([1, -1])

    def pixels(xy_m: FloatArray) -> FloatArray:
        return (xy_m[..., :2] - (low_m + high_m) / 2) * scale + _SIDE_PX / 2

    canvas = np.zeros((_SIDE_PX, _SIDE_PX), np.uint8)
    for view in views:
        at = pixels(view.world_from_lidar.apply(view.points()[:, :3])).astype(int)
        x, y = at[((at >= 0) & (at < _SIDE_PX)).all(axis=1)].T
        canvas[y, x] = _PALETTE.index(fleet_colour(view.number))
    image = Image.fromarray(canvas)
    image.putpalette([value for colour in _PALETTE for value in ImageColor.getrgb(colour)])
    pen = ImageDraw.Draw(image)
    for view in views:
        for source, (colour, width) in view.styles().items():
            boxes = view.world_from_lidar.apply_to_boxes(view.boxes[source])
            for line in pixels(box_lines(boxes)):
                pen.line(line.ravel().tolist(), _PALETTE.index(colour), int(width))
    for view in views:
        x, y = pixels(view.world_from_lidar.translation_m).tolist()
        pen.circle((x, y), 5, _PALETTE.index(fleet_colour(view.number)), _BLACK)
        pen.text((x + 8, y - 14), view.folder.name, _BLACK)
    pen.text((8, 6), title, _BLACK)
    return image


def write_gif(path: Path, images: Iterable[Image.Image], interval_s: float) -> None:
    """It loops for ever."""
    first, *rest = images
    with replacing_file(path) as file:
        options = {"duration": 1000 * interval_s, "loop": 0, "optimize": False}
        first.save(file, "GIF", save_all=True, append_images=rest, **options)
