"""DALI on the CPU, antialiased."""

import inputs
from nvidia.dali import fn, pipeline_def, types


def photos():
    @pipeline_def(batch_size=inputs.PHOTO_BATCH, num_threads=inputs.CORES, device_id=None, seed=1)
    def graph():
        names, labels = map(list, zip(*inputs.photos(), strict=True))
        files, labels = fn.readers.file(files=names, labels=labels, shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        options = {"interp_type": types.INTERP_LINEAR, "antialias": True}
        return fn.resize_crop_mirror(
            crops, size=[inputs.SIDE] * 2, mirror=fn.random.coin_flip(), **options
        ), labels

    pipeline = graph()
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_array()
