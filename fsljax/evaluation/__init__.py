"""Embedding, scoring batches of episodes, and intervals."""
