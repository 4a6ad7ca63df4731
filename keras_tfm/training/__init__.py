"""Packing, the loss and metrics, the schedule, and the recipe that joins them."""
