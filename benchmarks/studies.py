"""Measurements that are not a race between loaders.

studies.py pack | gil | model | timm | reduce | wait | gpu | tiles | duplicates | assembly
studies.py partition [PEERS] | boxes PEERS | detr COCO_JSON
"""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import inputs
import numpy as np
import ours
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T


def pack() -> None:
    """The tiled pack against plain quality-90 4:2:0 JPEGs of the same pixels."""
    size, errors = 0, []
    for (name, _), example in zip(inputs.photos(), pf.load(ours.tiled_pack()), strict=True):
        shrunk = (
            Image.open(name).convert("RGB").resize(example["image"].shape[1::-1], Image.BICUBIC)
        )
        shrunk.save(file := io.BytesIO(), "JPEG", quality=90, subsampling="4:2:0")
        size += file.tell()
        errors.append(
            [
                np.square(np.float64(x) - shrunk).mean()
                for x in (example["image"], np.asarray(Image.open(file)))
            ]
        )
    packed = sum(path.stat().st_size for path in ours.tiled_pack().iterdir())
    print(f"{packed / size:.3f}x the bytes; {packed / len(errors):,.0f} an image")
    print(
        "PSNR: tiled {:.2f} dB, plain {:.2f} dB".format(
            *10 * np.log10(255**2 / np.mean(errors, axis=0))
        )
    )
    coefficients, originals = (
        sum(file.stat().st_size for file in path.iterdir())
        for path in (ours.coefficient_pack(), ours.original_pack())
    )
    print(f"coefficients: {coefficients / originals:.2f}x the bytes of the originals' pack")


def gil() -> None:
    """All time outside the kernels that release the GIL counts as holding it.

    The batches are made off the main thread, as a loader's are. On it, they are cut into pieces
    so that Ctrl-C gets through, which costs more Python.
    """
    from pixfeed.base.threads import in_background
    from pixfeed.kernels import reading
    from pixfeed.kernels.core import machine

    free = 0.0

    def timed(kernel):
        def call(*arguments):
            nonlocal free
            start = time.perf_counter()
            result = kernel(*arguments)
            free += time.perf_counter() - start
            return result

        return call

    machine.execute = timed(machine.execute)
    reading.read_ranges, reading.file_sizes = timed(reading.read_ranges), timed(reading.file_sizes)
    sources = {
        "files": inputs.photo_folder(),
        "records": inputs.photo_records(),
        "tiled": ours.tiled_pack(),
    }
    for name, path in sources.items():
        loader = pf.Loader(
            ours.long_epoch(pf.load(path)), inputs.PHOTO_BATCH, shuffle=True, threads=0
        )
        loader.peek()
        free, start = 0.0, time.perf_counter()
        count = in_background(sum, (len(batch["index"]) for batch in loader.steps(50)))
        seconds = time.perf_counter() - start
        print(
            f"{name}: {1 - free / seconds:.2%} of the time holds the GIL; "
            f"{count / seconds:,.0f} images/s on one core"
        )


@inputs.made_once
def enlarged_photos(path) -> None:
    """With a short side of 600 to 2,400, so that each factor of `reduce` occurs."""
    for number, (name, _) in enumerate(inputs.photos()):
        image, folder = Image.open(name).convert("RGB"), path / Path(name).parent.name
        folder.mkdir(parents=True, exist_ok=True)
        scale = (600, 1200, 2400)[number % 3] / min(image.size)
        size = round(image.width * scale), round(image.height * scale)
        image.resize(size, Image.Resampling.LANCZOS).save(
            folder / Path(name).name, "JPEG", quality=90
        )


def reduce() -> None:
    """How far `reduce=True` moves the pixels of the 7-megapixel mosaics."""
    ds = pf.load(inputs.kinds() / "large")[np.arange(256) % 32]
    exact, quick = (
        ds.map(T.RandomResizedCrop(224, reduce=flag)).column("image") for flag in (False, True)
    )
    errors = np.abs(exact.astype(int) - quick)
    psnr = 10 * np.log10(255**2 / np.square(errors).mean())
    print(
        f"mean {errors.mean():.2f}, 99th percentile {np.percentile(errors, 99):.0f}, {psnr:.1f} dB"
    )


def timm() -> None:
    """Whether a pretrained model predicts the same through timm's transform and through ours."""
    import timm
    import torch
    from PIL import Image

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config, paths = timm.data.resolve_model_data_config(network), [n for n, _ in inputs.photos()]
    theirs = timm.data.create_transform(**config)
    ours = pf.from_arrays(image=pf.files(paths)).map(pf.recipes.timm.transforms(**config))
    own = torch.from_numpy(ours.column("image"))
    other = torch.stack([theirs(Image.open(path).convert("RGB")) for path in paths])
    with torch.no_grad():
        first, second = (torch.cat([*map(network, x.split(20))]).argmax(1) for x in (own, other))
    levels = (own - other).abs().max() * 255 * max(config["std"])
    print(f"agrees on {(first == second).float().mean():.1%}; pixels within {levels:.1f} levels")


def model() -> None:
    """Whether ResNet-50 predicts through pixfeed what it predicts through Pillow."""
    import torch
    from torchvision import transforms
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    moments = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    pillow = transforms.Compose(
        [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(*moments),
        ]
    )

    def predictions(batches) -> np.ndarray:
        with torch.inference_mode():
            return np.concatenate([network(images).logits.argmax(1) for images in batches])

    expected = predictions(
        pillow(Image.open(name).convert("RGB"))[None] for name, _ in inputs.photos()
    )
    sources = {"files": inputs.photo_folder(), "tiled": ours.tiled_pack()}
    sources |= dict.fromkeys(("enlarged", "enlarged and reduced"), enlarged_photos())
    for name, path in sources.items():
        resize = T.Resize(256, reduce=name.endswith("reduced"))
        ds = pf.load(path, classes="imagenet").map(
            resize, T.CenterCrop(224), T.Normalize(*moments), T.ChannelsFirst()
        )
        found = predictions(b["image"] for b in pf.Loader(ds, 8, framework="torch"))
        labels = ds.column("label")
        print(
            f"{name}: agrees on {(found == expected).mean():.1%}; "
            f"right on {(found == labels).mean():.1%} (Pillow {(expected == labels).mean():.1%})"
        )


def boxes(peers: str) -> None:
    """Boxes for each image, and their sizes at three percentiles, in an epoch of YOLO's input."""
    rows = [row[:, 2:] - row[:, :2] for batch in ours.yolo_loader() for row in batch["boxes"]]
    print("pixfeed", inputs.box_statistics(rows), flush=True)
    code = "from peers import yolo; yolo.boxes()"
    subprocess.run(
        [Path(peers, "yolo/bin/python").absolute(), "-c", code], cwd=Path(__file__).parent
    )


def duplicates() -> None:
    """How many planted copies are found, and what grouping a million hashes costs."""
    import resource

    from pixfeed.checking.duplicates import Signatures, groups_of

    names, kinds = [name for name, _ in inputs.photos()], ("quality 60", "half size", "PNG")
    with tempfile.TemporaryDirectory() as folder:
        copies = [[Path(folder, f"{kind}{k}") for k in range(len(names))] for kind in kinds]
        for name, poorer, smaller, lossless in zip(names, *copies, strict=True):
            image = Image.open(name).convert("RGB")
            image.save(poorer, "JPEG", quality=60)
            image.resize((image.width // 2, image.height // 2)).save(smaller, "JPEG")
            image.save(lossless, "PNG", compress_level=1)
        ds = pf.from_arrays(image=pf.files([*names, *np.ravel(copies)]))
        own, *others = pf.duplicates(ds).reshape(4, -1)
    for kind, groups in zip(kinds, others, strict=True):
        print(f"{kind}: {(groups == own).mean():.1%} found")
    print(f"false merges: {len(own) - len(set(own))} among {len(own)} photographs")
    rng, count = np.random.default_rng(0), 1_000_000
    hashes = rng.integers(-(2**63), 2**63 - 1, count)
    thumbnails = rng.integers(-20, 20, (count, 256), np.int8)
    hashes[1::10], thumbnails[1::10] = hashes[::10] ^ 0x10204, thumbnails[::10]
    start = time.perf_counter()
    groups = groups_of(Signatures(hashes, thumbnails, np.full((count, 5), 50, np.float32)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{groups.max() + 1:,} groups in {time.perf_counter() - start:.1f} s, {peak:.0f} MB")


def tiles() -> None:
    """The CPU time of 88 tiles of a large image, over that of one decode and 88 copies."""
    picture = Image.open(inputs.kinds() / "large/photo/0.jpg").resize((4000, 3000))

    def by_hand(path: Path, places: np.ndarray) -> None:
        image = np.asarray(Image.open(path))
        for some in np.split(places, 11):
            np.stack([image[top : top + 512, left : left + 512] for _, top, left in some])

    with tempfile.TemporaryDirectory() as folder:
        for kind in ("tiff", "png"):
            picture.save(path := Path(folder, f"large.{kind}"))
            ratios = []
            for _ in range(8):
                made = pf.tiles(pf.from_arrays(image=pf.files([path])), 512, stride=384)
                places, start = made.column("tile"), time.process_time()
                assert sum(len(batch["image"]) for batch in pf.Loader(made, 8)) == 88
                middle = time.process_time()
                by_hand(path, places)
                ratios.append((middle - start) / (time.process_time() - middle))
            print(f"{kind}: {np.median(ratios[1:]):.2f}x")


def detr(annotations: str) -> None:
    """DETR's mAP through `pf.to_source`, and through its own processor."""
    import torch
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(name := "facebook/detr-resnet-50")
    network = AutoModelForObjectDetection.from_pretrained(name).eval().requires_grad_(False)
    ds, truth = pf.load(annotations, skip_bad=True), COCO(annotations)
    normalize = T.Normalize(processor.image_mean, processor.image_std)
    made = ds.map(T.Resize(800, max_size=1333), normalize, T.ChannelsFirst(), T.RecordGeometry())
    found = {"pixfeed": [], "processor": []}
    for row, batch in zip(ds, pf.Loader(made, 1, framework="torch"), strict=True):
        output = network(batch["image"])
        scores, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
        (own,) = pf.to_source(batch, boxes=output.pred_boxes, format="cxcywh", normalized=True)
        output = network(**processor(Image.fromarray(row["image"]), return_tensors="pt"))
        (other,) = processor.post_process_object_detection(output, 0, [row["image"].shape[:2]])
        sides = (
            (torch.tensor(own), scores, labels),
            (other[k] for k in ("boxes", "scores", "labels")),
        )
        for results, side in zip(found.values(), sides, strict=True):
            for (x1, y1, x2, y2), score, label in zip(*(it.tolist() for it in side), strict=True):
                results.append([row["image_id"], x1, y1, x2 - x1, y2 - y1, score, label])
    for name, results in found.items():
        scoring = COCOeval(truth, truth.loadRes(np.array(results)), "bbox")
        scoring.params.imgIds = ds.column("image_id").tolist()
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        print(f"{name}: mAP {scoring.stats[0]:.4f} on {len(ds)} images")


def gpu(rows: str = "20000") -> None:
    """An epoch of ResNet-18 on the photographs, fed by pixfeed and by torchvision's DataLoader."""
    import torch
    from torchvision import datasets, models, transforms

    device, size = "cuda" if torch.cuda.is_available() else "cpu", inputs.PHOTO_BATCH
    steps = [transforms.RandomResizedCrop(inputs.SIDE), transforms.RandomHorizontalFlip()]
    chain = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.45, 0.25)])
    folder, picks = inputs.photo_folder(), np.arange(int(rows)) % len(inputs.photos())
    own = pf.load(folder)[picks].map(T.from_torchvision(chain))
    on_device = {"framework": "torch", "device": device}
    loaders = {
        "pixfeed": pf.Loader(own, size, shuffle=True, as_tuple=True, **on_device),
        "DataLoader": torch.utils.data.DataLoader(
            torch.utils.data.Subset(datasets.ImageFolder(folder, chain), picks), size, shuffle=True,
            num_workers=os.cpu_count(), pin_memory=device == "cuda", persistent_workers=True,
        ),
    }  # fmt: skip
    network = models.resnet18().to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    for name, loader in [*loaders.items()] * 3:
        start = time.perf_counter()
        for batch in loader:
            images, labels = (part.to(device, non_blocking=True) for part in batch)
            with torch.autocast(device, enabled=device == "cuda"):
                loss = torch.nn.functional.cross_entropy(network(images), labels)
            loss.backward(), optimizer.step(), optimizer.zero_grad()
        last = loss.item()  # which waits for the device
        print(f"{name} on {device}: {time.perf_counter() - start:.1f} s, loss {last:.2f}")


def wait() -> None:
    """The time that a training step of a small network waits for its cifar batch."""
    import torch
    from peers import torchvision

    torch.set_num_threads(1)
    layers = (
        torch.nn.Conv2d(3, 16, 4, 4),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(1024, 10),
    )
    network = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(network.parameters(), 1e-4)

    def train(batches) -> tuple[float, float]:
        marks = []
        for _ in range(120):
            marks.append([time.perf_counter()])
            images = next(batches)
            marks[-1].append(time.perf_counter())
            optimizer.zero_grad()
            network(images.permute(0, 3, 1, 2)).square().mean().backward()
            optimizer.step()
            marks[-1].append(time.perf_counter())
        return tuple(1000 * np.diff(marks[20:]).mean(axis=0))

    loader = pf.Loader(ours.small().map(ours.CIFAR), inputs.BATCH, shuffle=True, framework="torch")
    sides = {
        "pixfeed": lambda: (b["image"] for b in loader.steps()),
        "DataLoader": torchvision.cifar,
    }
    rounds = np.median([[train(side()) for side in sides.values()] for _ in range(3)], axis=0)
    for name, (waiting, working) in zip(sides, rounds, strict=True):
        print(f"{name}: a step waits {waiting:.2f} ms and computes {working:.2f} ms")


FLOWER = """
import datasets, json, numpy as np
from flwr_datasets.partitioner import DirichletPartitioner
data, found = datasets.Dataset.from_dict({"label": np.arange(20_000) % 10}), {}
for alpha in (0.1, 1, 10):
    for seed in range(8):
        partitioner = DirichletPartitioner(20, "label", alpha, min_partition_size=1, seed=seed)
        partitioner.dataset = data
        labels = (partitioner.load_partition(k)["label"][:] for k in range(20))
        counts = [np.bincount(some, minlength=10).tolist() for some in labels]
        found.setdefault(alpha, []).append(counts)
print(json.dumps(found))
"""


def partition(environments: str = "") -> None:
    labels = np.random.default_rng(0).integers(100, size=1_000_000)
    ds = pf.from_arrays(label=labels, coarse_label=labels // 5)
    with_alpha = ("dirichlet", "dirichlet_balanced", "pachinko", "quantity")
    for scheme in ("iid", "shards", "classes", *with_alpha):
        times, skewed = [], scheme in with_alpha
        for alpha in (0.001, 0.1, 1, 100) if skewed else [None]:
            start = time.perf_counter()
            pf.federated.partition(ds, scheme, clients=10_000, **{"alpha": alpha} if skewed else {})
            times.append(time.perf_counter() - start)
        print(f"{scheme}: at most {max(times):.2f} s")
    if environments:
        small = pf.from_arrays(label=np.arange(20_000) % 10)
        for alpha, theirs in json.loads(
            subprocess.check_output([f"{environments}/flwr/bin/python", "-c", FLOWER])
        ).items():
            mine = [
                pf.federated.partition(
                    small, "dirichlet", clients=20, alpha=float(alpha), seed=k
                ).label_counts()
                for k in range(8)
            ]
            skews = [(np.max(counts, 2) / np.sum(counts, 2)).mean(1) for counts in (mine, theirs)]
            shown = [f"{skew.mean():.3f} +- {skew.std(ddof=1) / 8**0.5:.3f}" for skew in skews]
            print(f"alpha {alpha}: a client's largest class is {shown[0]} of it; Flower {shown[1]}")


def assembly() -> None:
    """How many instructions of each hot kernel use 256- or 512-bit registers."""
    from pixfeed.kernels.images import resample, values, warp, window
    from pixfeed.kernels.jpeg.decode import decoder

    with tempfile.TemporaryDirectory() as home:  # cached code cannot be inspected
        os.environ["PIXFEED_HOME"] = home
        ops = window.block, values.convert, warp.warp_bytes, resample.resample_bytes
        for declared in (*(op.kernel for op in ops), decoder):
            kernel, signature = declared.function, declared.signature
            kernel.compile(signature)
            wide = re.findall(r"^\t(v\w+)\t.*%[yz]mm", kernel.inspect_asm(signature.args), re.M)
            commonest = sorted(set(wide), key=wide.count, reverse=True)[:6]
            print(
                f"{kernel.__name__}: {len(wide)} wide instructions, "
                f"most often {' '.join(commonest)}"
            )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
