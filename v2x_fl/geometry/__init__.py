"""Poses, boxes and overlap. Right-handed, x forward, z up, metres, radians."""
