"""JPEG's segment markers as big-endian words, under the names that the standard gives them."""

from pixfeed.base.jpeg_tags import TILE_MARKER

PREFIX = 0xFF  # the first byte of every marker

SOF0 = 0xFFC0  # start of a baseline frame
SOF2 = 0xFFC2  # start of a progressive frame
DHT = 0xFFC4  # Huffman tables
RST0 = 0xFFD0  # the first of eight restart markers, which are used in rotation
SOI = 0xFFD8  # start of image
EOI = 0xFFD9  # end of image
SOS = 0xFFDA  # start of scan
DQT = 0xFFDB  # quantization tables
DRI = 0xFFDD  # restart interval
APP0 = 0xFFE0  # JFIF
APP1 = 0xFFE1  # EXIF
APP14 = 0xFFEE  # Adobe
APP15 = 0xFFEF
COM = 0xFFFE  # comment
TILES = PREFIX << 8 | TILE_MARKER  # pixfeed's list of tile lengths
