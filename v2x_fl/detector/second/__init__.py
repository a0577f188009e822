"""SECOND, which reads voxels through sparse 3D convolutions."""
