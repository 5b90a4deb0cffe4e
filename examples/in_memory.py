"""Load a small labeled source into a TensorDataset, and classify it by the nearest mean spectrum.

Usage: python -m examples.in_memory SOURCE, such as "EuroSAT/{label}/*.tif"
"""

import sys

import torch
from torch.utils.data import DataLoader

import geoload


def compute_test_accuracy(source: str) -> float:
    """Compute each class's mean spectrum on the training split, and return the accuracy on the test split."""
    train_dataset = geoload.TileDataset(source, split="train").to_tensor_dataset("image", "label")
    test_dataset = geoload.TileDataset(source, split="test").to_tensor_dataset("image", "label")
    train_images, train_labels = train_dataset.tensors
    classes = train_labels.unique()
    class_spectra = torch.stack([train_images[train_labels == label].mean(dim=(0, 2, 3)) for label in classes])
    is_correct = []
    for images, labels in DataLoader(test_dataset, batch_size=64):
        distances = torch.cdist(images.mean(dim=(2, 3)), class_spectra)
        is_correct.append(classes[distances.argmin(dim=1)] == labels)
    return torch.cat(is_correct).float().mean().item()


if __name__ == "__main__":
    print(f"Test accuracy: {compute_test_accuracy(sys.argv[1]):.0%}")
