"""Detection of valid files in unsupported formats, so that errors do not call them damaged."""

import re

HEAD_BYTES = 512
_CONVERT = "which pixfeed does not read; convert it to JPEG, PNG or TIFF"
_EXTRACT = "which pixfeed does not read; extract it first"
_SUFFIXES = (
    ".heic", ".heif", ".jxl", ".jp2", ".j2k", ".jpx", ".dcm", ".nii", ".exr", ".hdr", ".psd",
    ".fits", ".svg", ".tga", ".pcx", ".dng", ".cr2", ".nef", ".arw",
)  # fmt: skip
_KINDS = {
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": f"a HEIC image, {_CONVERT}",
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"a JPEG XL image, {_CONVERT}",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": f"a JPEG 2000 image, {_CONVERT}",
    rb".{128}DICM": f"a DICOM file, {_CONVERT}",
    rb".{344}n[+i]1\0": f"a NIfTI volume, {_CONVERT}",
    rb"v/1\x01": f"an OpenEXR image, {_CONVERT}",
    rb"8BPS": f"a Photoshop file, {_CONVERT}",
    rb"SIMPLE  =": f"a FITS file, {_CONVERT}",
    rb"%PDF": f"a PDF document, {_CONVERT}",
    rb"[^\0]*<svg": f"an SVG drawing, {_CONVERT}",
    rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI ": "a video, which pixfeed does not read",
    rb"\s*<(!DOCTYPE|!doctype|html|HTML)": "a web page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"\xd0\xcf\x11\xe0": "an Excel or other Office file; save a table as CSV",
    rb"Rar!": f"a RAR archive, {_EXTRACT}",
    rb"7z\xbc\xaf": f"a 7-Zip archive, {_EXTRACT}",
    rb"\x28\xb5\x2f\xfd": f"Zstandard data, {_EXTRACT}",
    rb".{16}\xde\xc0\xef\xbe": "an LMDB database; read it with lmdb, and use pf.from_indexable",
}


def is_named_as_image(name: str) -> bool:
    """Return whether a name has the suffix of an image format that pixfeed does not read."""
    return name.lower().endswith(_SUFFIXES)


def kind_of(head: bytes) -> str | None:
    """Describe the file that starts with `head`, in words that follow "it is", if it is known."""
    return next((kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL)), None)
