"""Trains a classifier on scikit-learn's 8x8 digits twice: eagerly, and with the whole step compiled.

pip install scikit-learn tqdm
python examples/digits.py
"""

import time

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

from dy2static import nn, no_grad, optim, to_static

EPOCHS, BATCH, HELD_OUT = 12, 50, 397


def load_data():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, labels = (images[order] / 16).astype(np.float32), labels[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def train(images, labels, *, compiled):
    """The model, and the mean loss of each epoch."""
    np.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Dropout(0.1), nn.Linear(64, 10))
    schedule = optim.CosineAnnealingDecay(0.02, T_max=EPOCHS * len(images) // BATCH)
    optimizer = optim.Adam(schedule, parameters=model.parameters())

    def step(images, labels):
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss

    if compiled:
        step = to_static(step)
    losses = []
    for _ in (progress := trange(EPOCHS, desc="static" if compiled else " eager", unit="epoch")):
        batches = np.random.permutation(len(images)).reshape(-1, BATCH)
        losses.append(np.mean([float(step(images[batch], labels[batch])) for batch in batches]))
        progress.set_postfix(loss=f"{losses[-1]:.4f}")
    return model, losses


@no_grad()
def accuracy(model, images, labels):
    model.eval()
    return float(np.mean(model(images).argmax(axis=1) == labels))


def main():
    training, held_out = load_data()
    losses, accuracies = [], []
    for compiled in (False, True):
        start = time.perf_counter()
        model, by_epoch = train(*training, compiled=compiled)
        losses.append(by_epoch)
        accuracies.append(accuracy(model, *held_out))
        print(f"{accuracies[-1]:.1%} of the held-out digits are right, after {time.perf_counter() - start:.2f} s")
    print(f"The eager and static losses differ by at most {np.abs(np.subtract(*losses)).max():.1e}")
    return losses, accuracies


if __name__ == "__main__":
    main()
