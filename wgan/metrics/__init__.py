"""Quality figures: how close generated images are to real ones."""
