"""Training images. Each source has a file here, and all but MNIST go through one cache."""
