"""Numbers by which planned transforms tell the kernels what to do."""

# Steps of a window. Each is STEP_SIZE numbers: its kind, its salt, then its arguments.
STEP_SIZE = 7
PAD, CROP, CENTER, RANDOM, FLIP, ROLL, SQUARE, AREA, AREA_TENSORFLOW = range(9)

# What lies beyond an edge: a fill value, aa|ab, cb|abc, ba|abc, or the other side.
CONSTANT, EDGE, MIRROR, SYMMETRIC, WRAP = range(5)

NEAREST, BOX, BILINEAR, BICUBIC, TF_BILINEAR, TF_BICUBIC = range(6)

UINT8, FLOAT32, BFLOAT16 = range(3)

# Added to the number of channels in a decoder's flags.
APPLY_EXIF = 8

# The operations of RandAugment and TrivialAugment, in torchvision's order.
POLICY_OPS = (
    "identity",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
    "rotate",
    "brightness",
    "color",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "autocontrast",
    "equalize",
)

# For `machine.execute`: how a source image lies in memory, what became of it, and the cells of
# its `setup`.
DENSE, PLANAR, ENCODED = range(3)
DONE, UNDECODED, MISFIT, RUNNING, REFUSED = range(5)
DEPTH, HEIGHT, WIDTH, INTERLEAVE, DECODE, FOOTPRINT, LARGEST = range(7)

# A tiled JPEG's index is an APP9 segment: this tag, then a big-endian uint16 for each restart
# segment, its length with the marker that ends it. The tag's last byte is the format version.
TILE_MARKER = 0xE9
TILE_TAG = b"pixfeed\x01"
