from .comparison_page import write_comparison
from .frames import draw_frame, draw_tick
from .run_page import write_run_page

__all__ = ["draw_frame", "draw_tick", "write_comparison", "write_run_page"]
