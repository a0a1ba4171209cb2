"""What every room needs: errors, files, limits, stamps and ROS's naming rules."""
