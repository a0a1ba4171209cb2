collision_monitor:
  ros__parameters:
    cmd_vel_out_topic: cmd_vel
