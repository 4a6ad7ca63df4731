"""Text as people type it: taken apart into plain sentences for a model, and put together again."""
