"""From a frame to labels: protocols, back ends, export and timing."""
