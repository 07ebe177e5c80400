"""Pure Flax modules: no files, no config objects."""
