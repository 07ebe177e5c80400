"""A head turns one embedded episode into logits. One file a method."""
