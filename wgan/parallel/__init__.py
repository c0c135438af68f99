"""The parallel modes. Each answers one question: given this objective and this global batch, leave
the gradient of the global mean on the weights."""
