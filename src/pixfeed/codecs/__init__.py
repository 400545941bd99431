"""Values to bytes and back: image files, .npy headers and TFRecords."""
