"""The plain JAX network that the JAX and federated examples train."""

import jax
import jax.numpy as jnp

import pixfeed as pf

Params = list[jax.Array]


def initial() -> Params:
    shapes = (5, 5, 1, 16), (3, 3, 16, 32), (800, 128), (128, 10)
    keys = jax.random.split(jax.random.key(0), len(shapes))
    return [
        jax.nn.initializers.he_normal()(key, shape) for key, shape in zip(keys, shapes, strict=True)
    ]


@jax.jit
def logits(params: Params, images: jax.Array) -> jax.Array:
    x = images
    layout = "NHWC", "HWIO", "NHWC"
    for kernel in params[:2]:
        x = jax.nn.relu(
            jax.lax.conv_general_dilated(x, kernel, (2, 2), "VALID", dimension_numbers=layout)
        )
    return jax.nn.relu(x.reshape(len(x), -1) @ params[2]) @ params[3]


def loss(params: Params, batch: dict[str, jax.Array]) -> jax.Array:
    """Return the mean cross-entropy over the rows that are not padding."""
    scores = jax.nn.log_softmax(logits(params, batch["image"]))
    mask = batch.get("mask", jnp.ones(len(scores)))
    losses = -scores[jnp.arange(len(scores)), batch["label"]]
    return (losses * mask).sum() / jnp.maximum(mask.sum(), 1)


def report(params: Params, test: pf.Dataset) -> None:
    batches = pf.Loader(test, 500, framework="jax", as_tuple=True)
    correct = sum((logits(params, images).argmax(1) == labels).sum() for images, labels in batches)
    print(f"test accuracy {correct / len(test):.4f}")
