"""Runs pixfeed and its peers in turn, and prints the medians."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

# For each workload, our sides and the peers' (environment, side).
OURS = ""  # in place of an environment, where pixfeed is compared with itself
WORKLOADS = {
    "cifar": (["cifar"], [("tf", "tf:cifar"), ("torch", "ffcv:cifar")]),
    "affine": (["affine"], [("tf", "tf:affine")]),
    "tiled": (["tiled", "small_coefficients"], [("torch", "ffcv:photos"), (OURS, "tiled")]),
    "coefficients": (["coefficients"], [(OURS, "originals")]),
    **{name: ([f"{name}_256"], [(OURS, f"{name}_2")]) for name in ("concat", "mix")},
    "originals": (
        ["files", "first_epoch", "records"],
        [("tf", "tf:photos"), ("opencv", "opencv:photos"), ("opencv", "opencv:variopinta")],
    ),
    "dali": (["files"], [("dali", "dali:photos")]),
    "turboloader": (["floats"], [("opencv", "opencv:turboloader")]),
    **{
        name: ([name], [("opencv", f"opencv:{name}")])
        for name in ("evaluation", "png", "progressive", "webp", "large", "turned")
    },
    "views": (
        ["views"],
        [("opencv", f"opencv:{name}") for name in ("views", "augrs_views", "variopinta_views")],
    ),
    "segment": (["segment"], [("opencv", "opencv:segment")]),
    **{name: ([name], [("torch", f"torchvision:{name}")]) for name in ("coco", "deit", "dino")},
    "yolo": (["yolo"], [("yolo", "yolo:train")]),
    "duplicates": (["duplicates"], [("opencv", "opencv:duplicates")]),
    "singles": (["singles"], [("opencv", "opencv:singles")]),
    "glow": (["glow"], [("tf", "others:keras")]),
    "randaugment": (["randaugment"], [("torch", "torchvision:randaugment")]),
    "simclr": (["simclr"], [("torch", "torchvision:simclr")]),
    "sprites": (["sprites"], [("tf", "others:h5py")]),
    "federated": (["federated", "client_loaders", "cohort"], [("tf", "others:fedjax")]),
    "corruptions": (["corruptions", "corruptions_batched"], [("corrupt", "others:imaug")]),
}


def measure(python: object, side: str):
    done = subprocess.run(
        [str(python), Path(__file__).with_name("measure.py"), side], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def report_corruptions(side: str, ours: list[dict], theirs: list[dict]) -> None:
    for size in ours[0]:
        pairs = [(a[size], b[size]) for a, b in zip(ours, theirs, strict=True)]
        sums = [(sum(a.values()), sum(b.values())) for a, b in pairs]
        least = min((median(b[name] / a[name] for a, b in pairs), name) for name in pairs[0][0])
        mine, peer = (median(side) for side in zip(*sums, strict=True))
        ratio = median(b / a for a, b in sums)
        print(
            f"{side}, {size} px: {mine:.2f} ms, imaug {peer:.1f} ms: {ratio:.1f}x; "
            f"least {least[0]:.1f}x ({least[1]})"
        )


def report_singles(ours: list[dict], theirs: list[dict]) -> None:
    for name in ours[0]:
        mine, peer = (1000 * median(one[name] for one in side) for side in (ours, theirs))
        ratio = median(b[name] / a[name] for a, b in zip(ours, theirs, strict=True))
        print(f"{name}: {mine:.0f} us, peer {peer:.0f} us: {ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", type=Path, help="the folder given to peers/install")
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for workload in args.workloads or WORKLOADS:
        own, peers = WORKLOADS[workload]
        names = {side: f"peers.{side}" if place else f"ours:{side}" for place, side in peers}
        sides = {names[side]: args.environments / place / "bin/python" for place, side in peers}
        sides |= {names[side]: sys.executable for place, side in peers if place == OURS}
        sides |= {f"ours:{name}": sys.executable for name in own}
        rounds = [
            {side: measure(python, side) for side, python in sides.items()}
            for _ in range(args.rounds)
        ]
        for name in own:
            for peer in (peer for _, peer in peers if peer != name):
                ours, theirs = (
                    [one[side] for one in rounds] for side in (f"ours:{name}", names[peer])
                )
                if workload == "corruptions":
                    report_corruptions(name, ours, theirs)
                    continue
                if workload == "singles":
                    report_singles(ours, theirs)
                    continue
                ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
                spread = f"{median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
                print(
                    f"{name}: {median(ours):,.0f}/s, {peer} {median(theirs):,.0f}/s: {spread}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
