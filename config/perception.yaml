# The defaults. Copy this file and launch with params_file:=COPY. docs/nodes.md lists the rest.
/**/segmentation_node:
  ros__parameters:
    liquid_model: starter
    glass_model: starter
    floor_model: starter
    device: auto

/**/hazard_node:
  ros__parameters:
    map_frame: odom
    floor_frame: base_footprint  # the floor is its z = 0
    resolution: 0.05
    max_range: 4.0
    stale_after: 3.0
    clear_after: 3.0
    expire_after: 600.0
    margin: 0.0
    # For graded cost, see config/nav2_graded.yaml.
    # class_costs: ["liquid:60"]
    # map_topic: /map

/**/guard_node:  # started by the launch arguments cmd_vel_in and cmd_vel_out
  ros__parameters:
    robot_radius: 0.22  # where no footprint is published
    deceleration: 0.5
    creep_speed: 0.1
