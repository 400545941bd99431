"""Code shared by the readers of boxes, masks and keypoints."""
