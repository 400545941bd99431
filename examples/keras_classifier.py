"""A small convolutional network in Keras 3, on any backend."""

import keras
from fashion import datasets
from keras import layers

import pixfeed as pf

train, test, epochs = datasets()
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        layers.Conv2D(16, 5, 2, activation="relu"),
        layers.Conv2D(32, 3, 2, activation="relu"),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(pf.Loader(train, 64, shuffle=True).to_keras(), epochs=epochs, verbose=2)
_, accuracy = model.evaluate(pf.Loader(test, 500).to_keras(), verbose=0)
print(f"test accuracy {accuracy:.4f}")
