"""A baseline JPEG decoder that can skip everything outside a crop, and never takes the GIL.

No wheel offers libjpeg-turbo's cropping to compiled callers, hence our own. It uses libjpeg's
default arithmetic (accurate integer IDCT, triangle-filter chroma), so pixels equal Pillow's
exactly. It declines unsupported or suspect files, which are then left to Pillow.
"""
