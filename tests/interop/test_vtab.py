"""VTAB against TensorFlow and TFDS themselves."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from helpers import ROOT, encoded, noise, put

import pixfeed as pf
from pixfeed.recipes import vtab


@pytest.mark.parametrize("sides", [(32, 32), (500, 333), (224, 97)])
def test_the_input_is_tensorflow_1s(sides, tmp_path):
    ds = pf.from_arrays(
        image=pf.files([put(tmp_path / "a.jpg", encoded(noise(*sides, 3), "JPEG"))])
    )
    wanted = tf.compat.v1.image.resize_bilinear(ds.column("image"), (224, 224)) / 255
    np.testing.assert_allclose(ds.map(vtab.transforms()).column("image"), wanted, atol=2e-5)


def test_a_tfds_folder_gives_the_rows_of_the_original_files(shared, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    original = shared / "tfds-fake-more/kitti"

    class Kitti(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("3.3.0")

        def _info(self):
            kind = tfds.features.ClassLabel(num_classes=8)
            objects = {"type": kind, "location": tfds.features.Tensor(shape=(3,), dtype=np.float32)}
            features = {"image": tfds.features.Image(), "objects": tfds.features.Sequence(objects)}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {
                split: self._generate_examples(split) for split in ("train", "validation", "test")
            }

        def _generate_examples(self, split):
            ds = pf.load("kitti", split, data_dir=original)
            for row in ds.select("image", "path", *ds.spare):
                objects = {name: row[f"objects/{name}"] for name in ("type", "location")}
                yield row["path"].rpartition("/")[2], {"image": row["image"], "objects": objects}

    Kitti(data_dir=tmp_path).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    for split in ("train800val200", "test"):
        own, other = (vtab.load("kitti", split, folder).read() for folder in (original, tmp_path))
        assert all(np.array_equal(own[name], other[name]) for name in own)


def test_the_study_runs_for_two_models(tmp_path):
    example = ROOT / "examples/calibration_study.py"
    done = subprocess.run(
        [sys.executable, example, "--quick"], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert (
        len(list(tmp_path.glob("calibration/*.png"))) == 4 and float(done.stdout.split()[-1]) > 0.15
    )
    assert len(example.read_text().splitlines()) < 60
