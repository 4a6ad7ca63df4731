"""From sentence pairs to a saved translator, with settings that follow from the data."""
