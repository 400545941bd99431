"""What the readers of boxes, masks and keypoints share."""
