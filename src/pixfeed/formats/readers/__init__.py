"""The built-in formats. Each has a module with `detect(source)` and `read(source, **options)`."""

# Each format and its module, in the order in which they are tried.
MODULES = {
    name: name
    for name in (
        "store", "tfds", "celeba", "cub", "imagenet", "stl10", "cifar", "cifar_c", "idx", "svhn",
        "parquet", "tfrecord", "webdataset", "hdf5", "raw", "array_files", "numpy", "pixel_tables",
        "boxes", "coco", "cvat", "voc", "yolo", "edm", "csv", "dsprites", "published", "folders",
    )
} | {"masks": "folders"}  # fmt: skip

# The format for files that no other format claims. It explains why if they hold no images.
LAST_RESORT = "folders"
# Formats that are not detected in subfolders, where a table is more likely a stray file.
ONLY_AT_THE_TOP = ("csv", "pixel_tables", "boxes", "coco", "cvat", "voc", "yolo", "edm")
