"""From a frame to labels: protocols, back ends and export."""
