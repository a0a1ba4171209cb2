"""Makes the starter's real-photo training sets from public images and training/labels."""
