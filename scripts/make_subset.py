"""Cut the subset that ships with the package: python scripts/make_subset.py MNIST_FOLDER"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from wgan.data.mnist import SETS, SUBSET_FILE, SUBSET_KEYS, read_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--out", type=Path, default=SUBSET_FILE)
    args = parser.parse_args()
    images, labels, test_images, test_labels = read_set(SETS["mnist"], args.mnist)
    # Evenly spaced, because the first half of the test set is harder than the second.
    arrays = (images[::6], labels[::6], test_images[::5], test_labels[::5])
    named: dict[str, Any] = dict(zip(SUBSET_KEYS, map(np.ascontiguousarray, arrays), strict=True))
    np.savez_compressed(args.out, **named)


if __name__ == "__main__":
    main()
