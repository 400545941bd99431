"""The tags of pixfeed's two forms of JPEG, which their writers and the compiled decoder share.

The last byte of each is a format version. docs/reference/store.md specifies both forms.
"""

# A tiled JPEG has an APP9 segment with this tag, followed by the length of each restart segment.
TILE_MARKER = 0xE9
TILE_TAG = b"pixfeed\x01"

# A coefficient file starts with this tag. Its height and width follow as big-endian uint16, and
# then one byte each for its components, luma's vertical and horizontal sampling, and its EXIF
# orientation.
COEFFICIENT_TAG = b"pixcoef\x01"
COEFFICIENT_HEADER_BYTES = 16
