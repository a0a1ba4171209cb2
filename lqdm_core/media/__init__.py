"""Photos, videos and ROS image payloads in; masks and overlays out."""
