"""Algorithm 1 of the paper: the iteration, the objective, the batches and the optimisers."""
