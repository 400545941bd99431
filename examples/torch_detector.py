"""torchvision's FCOS detector on a small backbone. `pf.load("voc2007", "train")` works too."""

import torch
from blobs import CLASSES, QUICK, SIDE, dataset
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import box_iou

import pixfeed as pf
from pixfeed import transforms as T

finish = T.ToFloat(), T.ChannelsFirst()
train = dataset(2000, 0).map(T.RandomIoUCrop(0.7), T.RandomFlip(), T.PadTo(SIDE), finish)
loader = pf.Loader(train, 16, shuffle=True, framework="torch")

torch.manual_seed(0)
backbone = nn.Sequential()
for inputs in (3, 32, 32):
    backbone.extend([nn.Conv2d(inputs, 32, 3, 2, 1), nn.ReLU()])
backbone.out_channels = 32
model = FCOS(
    backbone, CLASSES, SIDE, SIDE, anchor_generator=AnchorGenerator(((8,),), ((1.0,),)),
    head=FCOSHead(32, 1, CLASSES, num_convs=2), score_thresh=0.0,
)  # fmt: skip
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

for batch in loader.steps(120 if QUICK else 1000):
    pairs = zip(batch["boxes"], batch["box_labels"], strict=True)
    losses = model(list(batch["image"]), [{"boxes": boxes, "labels": ids} for boxes, ids in pairs])
    optimizer.zero_grad()
    sum(losses.values()).backward()
    optimizer.step()

test = pf.Loader(dataset(100, 1).map(finish), 100, framework="torch").peek()
with torch.no_grad():
    found = zip(model.eval()(list(test["image"])), test["boxes"], test["box_labels"], strict=True)
    correct = [
        bool(best["labels"][0] == ids[0] and box_iou(best["boxes"][:1], boxes) > 0.5)
        for best, boxes, ids in found
    ]
print(f"share of objects found {sum(correct) / len(correct):.4f}")
