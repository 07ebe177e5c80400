"""From files to episodes: layouts, the store, sampling, noise, augmentation and feeds."""
