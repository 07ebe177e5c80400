"""What every other package stands on: errors, files, devices, batching and progress."""
