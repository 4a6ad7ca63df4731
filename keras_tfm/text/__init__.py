"""Reading corpora, and turning text into ids and back."""
