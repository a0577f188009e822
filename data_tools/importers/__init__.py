"""Other tools' datasets, written as KITTI folders. `convert.py` is the way in."""
