"""One loop for every stage, with its optimisers and checkpoints."""
