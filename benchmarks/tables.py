"""CPU time and peak memory of indexing a CSV: tables.py ROWS."""

import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

from PIL import Image

FILES = 50_000


def main(rows: int, folder: Path) -> None:
    os.environ["PIXFEED_HOME"] = str(folder / "home")
    import pixfeed as pf

    Image.new("RGB", (128, 128)).save(folder / "first.jpg")
    (folder / "images").mkdir()
    for number in range(FILES):
        os.link(folder / "first.jpg", folder / f"images/photo_{number:08}.jpg")
    with open(folder / "train.csv", "w") as file:
        file.write("image_id,label,patient,weight\n")
        file.writelines(
            f"photo_{k % FILES:08},kind {k % 997},p{k},{k % 5000 / 8}\n" for k in range(rows)
        )
    warnings.simplefilter("ignore")  # of the repeated files
    for opening in ("first", "second"):
        start = time.process_time()
        ds = pf.load(folder / "train.csv")
        seconds, peak = (
            time.process_time() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        print(f"{len(ds):,} rows, {opening} opening: {seconds:.1f} s, peak {peak >> 10} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))
