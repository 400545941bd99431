"""Ovadia et al.'s study for two models: one network with a fitted temperature, and an ensemble."""

import sys
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

import pixfeed as pf

quick = "--quick" in sys.argv
out = Path("calibration")
train, validation, test = pf.load("shapes")[: 3000 if quick else 30_000].split(0.8, 0.1, 0.1)
noise = pf.from_arrays(image=np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), "u1"))


def features(images):
    return images[:, ::2, ::2].max(axis=3).reshape(len(images), -1) / 255


x, y = features(train.column("image")), train.column("label")
members = [MLPClassifier(128, max_iter=60, random_state=seed).fit(x, y) for seed in range(3)]


def single(images):
    return members[0].predict_proba(features(images))


def ensemble(images):
    return np.stack([member.predict_proba(features(images)) for member in members])


types = ["gaussian_noise", "contrast", "pixelate"] if quick else 16
suite = pf.shift.suite(test, types=types, rolls=[2, 4, 8], rotations=[15, 30], ood={"noise": noise})
temperature = pf.shift.fit_temperature(single, validation)
reports = {
    "scaled": pf.shift.evaluate(single, suite, temperature=temperature, keep_probabilities=True),
    "ensemble": pf.shift.evaluate(ensemble, suite, keep_probabilities=True),
}

out.mkdir(exist_ok=True)
for kind in ("scores", "reliability", "entropy", "confidence"):
    pf.shift.compare(reports, out / f"{kind}.png", kind=kind)
for name, report in reports.items():
    low, high = report.interval("clean", "ece")
    print(f"{name}: ECE from {low:.3f} to {high:.3f}, accuracy {report['clean'].accuracy:.3f}")
