"""Makes the starter's real-photo training sets from public pictures and training/labels."""
