"""Classifying and auditing a user's own images."""
