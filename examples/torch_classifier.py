"""A small convolutional network in PyTorch."""

import torch
from fashion import datasets
from torch import nn

import pixfeed as pf
from pixfeed import transforms as T

train, test, epochs = datasets()
device = "cuda" if torch.cuda.is_available() else "cpu"
options = {"framework": "torch", "device": device, "as_tuple": True}
loader = pf.Loader(train.map(T.ChannelsFirst()), 64, shuffle=True, **options)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(),
    nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10),
).to(device)  # fmt: skip
optimizer = torch.optim.Adam(model.parameters(), 2e-3)

for _ in range(epochs):
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

with torch.no_grad():
    batches = pf.Loader(test.map(T.ChannelsFirst()), 500, **options)
    correct = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
print(f"test accuracy {correct / len(test):.4f}")
