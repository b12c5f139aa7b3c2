"""Bags, KITTI folders, videos and the synthetic drive, each as one stream of frames."""
