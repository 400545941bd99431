"""A small segmentation network, on torchvision's recipe. Padding is 255, which the loss ignores."""

import torch
from blobs import CLASSES, QUICK, SIDE, dataset
from torch import nn

import pixfeed as pf
from pixfeed import transforms as T

finish = T.Normalize(0.5, 0.25), T.ChannelsFirst()
recipe = T.RandomResize(range(SIDE // 2, 2 * SIDE)), T.RandomFlip(), T.PadTo(48), T.RandomCrop(48)
train = dataset(2000, 0).select("image", "segmentation").map(recipe, finish)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, CLASSES, 3, padding=1)
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)

for batch in pf.Loader(train, 16, shuffle=True, framework="torch").steps(60 if QUICK else 500):
    scores, ids = model(batch["image"]), batch["segmentation"].long()
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores, ids, ignore_index=255).backward()
    optimizer.step()

test = pf.Loader(dataset(100, 1).map(finish), 100, framework="torch").peek()
predicted, truth = model(test["image"]).argmax(1), test["segmentation"]
intersection = (predicted == truth) & (truth > 0)
union = (predicted > 0) | (truth > 0)
print(f"intersection over union of the objects {intersection.sum() / union.sum():.4f}")
