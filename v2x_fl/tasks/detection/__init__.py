"""3D object detection on KITTI folders."""
