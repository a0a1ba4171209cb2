"""The renderer and the closed-loop simulator."""
