"""tf.data, with augmentations written by hand for XLA, which is 2.5 times its stock operations."""

import inputs
import numpy as np
import tensorflow as tf
from inputs import BATCH, MEAN, PHOTO_BATCH, ROWS, SIDE, STD


def _images(data: tf.data.Dataset):
    options = tf.data.Options()
    options.deterministic = False
    return (images for images, _ in data.prefetch(2).with_options(options).as_numpy_iterator())


def _small(augment):
    """Batches of row numbers are shuffled whole, which spares the iterator work per image."""
    images, labels = map(tf.constant, inputs.small())

    def epoch(_):
        rows = tf.random.shuffle(tf.range(ROWS))[: ROWS // BATCH * BATCH]
        return tf.data.Dataset.from_tensor_slices(tf.reshape(rows, (-1, BATCH)))

    rows = tf.data.Dataset.range(1).repeat().flat_map(epoch)
    return _images(rows.map(lambda k: (augment(tf.gather(images, k)), tf.gather(labels, k)), 4))


def cifar():
    @tf.function(jit_compile=True)
    def crop(x, top, left, flip):
        line = tf.range(32)
        x = tf.pad(tf.reshape(x, (BATCH, 32, 96)), [[0, 0], [4, 4], [12, 12]])
        x = tf.reshape(tf.gather(x, top + line, axis=1, batch_dims=1), (BATCH, 32, 40, 3))
        x = tf.gather(x, left + tf.where(flip, 31 - line, line), axis=2, batch_dims=1)
        x = tf.reshape(tf.cast(x, tf.float32), (BATCH, 3072))  # long rows broadcast much faster
        return tf.reshape((x - np.tile(MEAN, 1024)) * np.tile(1 / STD, 1024), (BATCH, 32, 32, 3))

    def augment(x):
        corner = tf.random.uniform((2, BATCH, 1), 0, 9, tf.int32)
        return crop(x, *tf.unstack(corner), tf.random.uniform((BATCH, 1)) < 0.5)

    return _small(augment)


def affine():
    @tf.function(jit_compile=True)
    def warp(x, across, down):
        rows, columns = np.float32(np.divmod(np.arange(1024), 32))
        sx, sy = (
            tf.clip_by_value(a[:, None] * columns + b[:, None] * rows + c[:, None], 0, 30.999)
            for a, b, c in (across, down)
        )
        at = tf.cast(sy, tf.int32) * 32 + tf.cast(sx, tf.int32) + 1024 * tf.range(BATCH)[:, None]
        fx, fy = ((s - tf.floor(s))[..., None] for s in (sx, sy))
        flat = tf.reshape(x, (-1, 3))
        a, b, c, d = (tf.cast(tf.gather(flat, at + k), tf.float32) for k in (0, 1, 32, 33))
        upper, lower = a + (b - a) * fx, c + (d - c) * fx
        return tf.reshape(tf.cast(upper + (lower - upper) * fy + 0.5, tf.uint8), (BATCH, 32, 32, 3))

    def augment(x):
        turn, shear, wide, flip, tall, dx, dy = tf.unstack(tf.random.uniform((7, BATCH), -1, 1))
        turn = turn * np.radians(15)
        lean = turn + shear * np.radians(0.02)
        wide, tall = (1 + 0.1 * wide) * tf.where(flip < 0, -1.0, 1.0), 1 + 0.1 * tall
        rows = (
            (tf.cos(turn) * wide, -tf.sin(lean) * tall, dx),
            (tf.sin(turn) * wide, tf.cos(lean) * tall, dy),
        )
        return warp(x, *((a, b, 15.5 * (1 - a - b) + 3.2 * shift) for a, b, shift in rows))

    return _small(augment)


def photos():
    """From TFRecords, decoding only the crop. It does not antialias."""
    fields = {
        "jpeg": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
        "hw": tf.io.FixedLenFeature((2,), tf.float32),
    }

    def crops(records):
        """torchvision's ten attempts, for a whole batch at once."""
        found = tf.io.parse_example(records, fields)
        whole, shape = found["hw"][:, None], (PHOTO_BATCH, 10)
        area = tf.reduce_prod(whole, 2) * tf.random.uniform(shape, 0.08, 1)
        ratio = tf.exp(tf.random.uniform(shape, -np.log(4 / 3), np.log(4 / 3)))
        sizes = tf.round(tf.sqrt(tf.stack([area / ratio, area * ratio], 2)))
        sizes = tf.concat([sizes, tf.minimum(whole, tf.floor(whole[..., ::-1] * 4 / 3))], 1)
        first = tf.argmax(tf.cast(tf.reduce_all(sizes <= whole, 2), tf.int32), 1)
        size = tf.gather(sizes, first, batch_dims=1)
        corner = tf.floor(tf.random.uniform((PHOTO_BATCH, 2)) * (found["hw"] - size))
        return found["jpeg"], tf.cast(tf.concat([corner, size], 1), tf.int32), found["label"]

    def decode(file, box, label):
        x = tf.io.decode_and_crop_jpeg(file, box, channels=3, dct_method="INTEGER_ACCURATE")
        x = tf.cast(tf.image.resize(x, (SIDE, SIDE)), tf.uint8)
        return tf.image.random_flip_left_right(x), label

    data = tf.data.TFRecordDataset(str(inputs.photo_records()), buffer_size=8 << 20)
    data = data.repeat().shuffle(1000).batch(PHOTO_BATCH, drop_remainder=True).map(crops).unbatch()
    return _images(data.map(decode, 2).batch(PHOTO_BATCH, drop_remainder=True))
