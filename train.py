"""Train a WGAN-GP. `python train.py --help` explains the keys."""

import sys

from wgan.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
