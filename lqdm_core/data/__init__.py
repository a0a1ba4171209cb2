"""Dataset readers, augmentation and training targets."""
