"""Read, write and find KITTI datasets. The camera's frame stops here."""
