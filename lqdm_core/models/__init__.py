"""LQDM, TransLab, the model file, and import of the authors' checkpoints."""
