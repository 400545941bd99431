"""The index of a tiled JPEG, which its writer and the compiled decoder share.

It is an APP9 segment: the tag, then a big-endian uint16 for each restart segment, its length with
the marker that ends it. The tag's last byte is the format version.
"""

TILE_MARKER = 0xE9
TILE_TAG = b"pixfeed\x01"
