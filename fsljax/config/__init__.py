"""Loading and checking configs, and the catalog of heads and backbones. Importing these does not import JAX."""
