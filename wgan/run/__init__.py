"""The run folder, its checkpoints, and the logger that writes them."""
