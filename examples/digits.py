"""Train a small MLP on scikit-learn's digits with the tape, and score it on held-out images."""

from itertools import pairwise

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import numbact


def initial_layers(sizes, rng):
    return [
        (rng.normal(0, np.sqrt(2 / n), (n, m)).astype(np.float32), np.zeros(m, np.float32))
        for n, m in pairwise(sizes)
    ]


def logits(layers, images):
    *hidden, (weights, bias) = layers
    for hidden_weights, hidden_bias in hidden:
        images = numbact.gelu(images @ hidden_weights + hidden_bias)
    return images @ weights + bias


def cross_entropy(layers, images, labels):
    scores = logits(layers, images)
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])


def held_out_accuracy(epochs=30, rate=0.2):
    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, random_state=0
    )
    rng = np.random.default_rng(0)
    layers, gradient = initial_layers([64, 64, 10], rng), numbact.grad(cross_entropy)
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(labels)), 40):
            steps = gradient(layers, images[batch], labels[batch])
            layers = [
                (weights - rate * by_weights, bias - rate * by_bias)
                for (weights, bias), (by_weights, by_bias) in zip(layers, steps, strict=True)
            ]
    return np.mean(logits(layers, test_images).argmax(axis=1) == test_labels)


if __name__ == "__main__":
    print(f"held-out accuracy: {held_out_accuracy():.1%}")
