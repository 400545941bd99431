"""A pretrained ResNet-50 under the 15 corruptions. Needs torch, transformers and pixfeed[plot].

python examples/shift_benchmark.py FOLDER_OF_WORDNET_ID_FOLDERS --out results
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification

import pixfeed as pf
from pixfeed import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("images")
parser.add_argument("--out", type=Path, default=Path("results"))
parser.add_argument("--model", default="microsoft/resnet-50")
args = parser.parse_args()

model = AutoModelForImageClassification.from_pretrained(args.model).eval()
model = model.to(memory_format=torch.channels_last)
ds = pf.load(args.images, classes="imagenet").map(T.Resize(256), T.CenterCrop(224))
with torch.inference_mode():
    report = pf.shift.evaluate(
        lambda images: model(images.permute(0, 3, 1, 2)).logits,
        pf.shift.suite(ds),
        transforms=T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        batch_size=8,
        logits=True,
        framework="torch",
    )
print(report)
report.to_csv(args.out / "shift.csv")
report.to_json(args.out / "shift.json")
report.plot(args.out / "shift.png")
report.plot_reliability(args.out / "reliability.png")
