"""Draws the README's chart from the table in docs/benchmarks.md."""

import html
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
HEADLINES = [
    ("JPEG files", "tf.data"),
    ("JPEG files", "DALI on the CPU"),
    ("Coefficient pack, 500 px", "FFCV"),
    ("DeiT's recipe", "timm"),
    ("YOLO mosaics", "Ultralytics"),
    ("Segmentation", "Albumentations"),
    ("CIFAR", "tf.data"),
]
WIDTH, LEFT, TOP, ROW, PER_UNIT = 680, 270, 34, 24, 42  # pixels

table = re.findall(
    r"^\| (.+?) \| [\d,]+ \| (.+?) \| [\d,]+ \| ([\d.]+)\N{MULTIPLICATION SIGN}",
    (DOCS / "benchmarks.md").read_text("utf-8"),
    re.MULTILINE,
)
ratios = {(workload, peer): float(ratio) for workload, peer, ratio in table}
bottom = TOP + ROW * len(HEADLINES)
parts = [
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 22}" '
    'font-family="sans-serif" font-size="13" fill="#222">',
    '<rect width="100%" height="100%" fill="white"/>',
    '<text x="10" y="20" font-weight="bold">Images per second, as a multiple of the peer</text>',
]
for number, (workload, peer) in enumerate(HEADLINES):
    ratio, y = ratios[workload, peer], TOP + ROW * number
    length = round(PER_UNIT * ratio)
    label = html.escape(f"{workload} vs {peer}")
    parts += [
        f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
        f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="#4a7ebb"/>',
        f'<text x="{LEFT + length + 6}" y="{y + 13}">{ratio:g}&#215;</text>',
    ]
parts += [
    f'<path d="M{LEFT + PER_UNIT} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
    f'<text x="{LEFT + PER_UNIT}" y="{bottom + 14}" text-anchor="middle">peer</text>',
    "</svg>\n",
]
(DOCS / "images" / "speed.svg").write_text("\n".join(parts), "utf-8")
