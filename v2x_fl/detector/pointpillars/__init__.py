"""PointPillars, which reads columns of points and has only 2D convolutions."""
