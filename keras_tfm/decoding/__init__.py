"""Search over a step function, and the compiled generation that runs it."""
