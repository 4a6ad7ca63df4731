"""Weights and tokenizers from Keras and keras-nlp."""
