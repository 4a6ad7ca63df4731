"""SavedModel and LiteRT files. TensorFlow is imported only by the modules that write them."""
