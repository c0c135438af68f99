"""A run: the loop that decides when to log, save and stop, and the folder that it fills."""
