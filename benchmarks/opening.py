"""CPU time and peak memory of opening a dataset for the first time.

`opening.py files` compares 200,000 files in class folders, and through a CSV, with a plain walk.
`opening.py rows` opens a CSV of ten million rows. Each run is a process with an empty cache, and
its time includes its imports, but not NumPy's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

FILES, CLASSES, ROWS, RUNS = 200_000, 200, 10_000_000, 7
LINKS_TO_A_FILE = 50_000  # ext4 allows 65,000

WALK = """
for folder, _, names in os.walk("images"):
    for name in names:
        os.stat(os.path.join(folder, name))
"""
PROGRAMS = {
    "walk": WALK,
    "walk and pandas": WALK + "import pandas; pandas.read_csv('labels.csv')",
    "folders": "import pixfeed as pf; assert len(pf.load('images'))",
    "CSV": "import pixfeed as pf; assert len(pf.load('labels.csv'))",
}
TIMED = """
import os, resource, time, numpy
start = time.process_time()
{}
print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


def name_of(number: int) -> str:
    return f"images/kind_{number % CLASSES:03}/photo_{number:08}.jpg"


def write(folder: Path, rows: int) -> None:
    for number in range(FILES):
        if number % LINKS_TO_A_FILE == 0:
            Image.new("RGB", (128, 128)).save(original := folder / f".{number}.jpg")
        if number < CLASSES:
            (folder / name_of(number)).parent.mkdir(parents=True)
        os.link(original, folder / name_of(number))
    with open(folder / "labels.csv", "w") as file:
        file.write("file,label,patient,weight\n")
        file.writelines(
            f"{name_of(k % FILES)},kind {k % 997},p{k},{k % 5000 / 8}\n" for k in range(rows)
        )


def run(name: str, folder: Path) -> tuple[float, float]:
    """The seconds of CPU time, and the megabytes at the peak."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", TIMED.format(PROGRAMS[name])]
        # An installed package has its bytecode, and a checkout gets it from the first run.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / ".bytecode")}
        environment = os.environ | bytecode | {"PIXFEED_HOME": home}
        seconds, peak = subprocess.check_output(command, cwd=folder, env=environment).split()
    return float(seconds), float(peak)


def compare(folder: Path) -> None:
    write(folder, FILES)
    runs = [{name: run(name, folder)[0] for name in PROGRAMS} for _ in range(RUNS + 1)][1:]
    for ours, theirs in (("folders", "walk"), ("CSV", "walk and pandas")):
        seconds = [statistics.median(one[name] for one in runs) for name in (ours, theirs)]
        ratio = statistics.median(one[ours] / one[theirs] for one in runs)
        print(f"{ours}: {seconds[0]:.2f} s; {theirs}: {seconds[1]:.2f} s; ratio {ratio:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] == ["rows"]:
            write(Path(scratch), ROWS)
            print("{:.1f} s, peak {:,.0f} MB".format(*run("CSV", Path(scratch))))
        else:
            compare(Path(scratch))
