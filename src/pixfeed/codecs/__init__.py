"""Encoders and decoders for image files, .npy headers and TFRecords."""
