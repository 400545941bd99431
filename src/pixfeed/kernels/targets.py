"""The CPU families that `pixfeed compile` generates code for, under their LLVM names."""

_V3 = (
    "+avx,+avx2,+bmi,+bmi2,+cmov,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse,+sse2,+sse3,+sse4.1,"
    "+sse4.2,+ssse3,+xsave"
)
# Each one's CPU and features. "avx2" is any Intel since 2013 or AMD since 2015.
FAMILIES = {"avx2": ("x86-64-v3", _V3), "generic": ("generic", "")}


def portable_target(features: str) -> tuple[str, str]:
    """Return the best CPU family that a CPU with these features belongs to."""
    return FAMILIES["avx2" if set(_V3.split(",")) <= set(features.split(",")) else "generic"]
