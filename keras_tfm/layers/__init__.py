"""The layers of the paper, and the parts that they are made of."""
