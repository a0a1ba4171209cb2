# The defaults. Copy this file and launch with params_file:=COPY, or with lqdm_params_file:=COPY
# for navigation.launch.py. docs/nodes.md lists the rest.
/**/segmentation_node:
  ros__parameters:
    liquid_model: starter
    glass_model: starter
    floor_model: starter
    device: auto
    max_rate: 0.0  # frames a second; 0 is 10 on a CPU, and no limit on a GPU

/**/hazard_node:
  ros__parameters:
    resolution: 0.05
    max_range: 4.0
    stale_after: 3.0
    clear_after: 3.0
    # navigation.launch.py reads the frames from Nav2's file. What you set here comes first.
    # map_frame: odom
    # floor_frame: base_footprint  # the floor is its z = 0

/**/guard_node:
  ros__parameters:
    creep_speed: 0.1
    # navigation.launch.py reads these from Nav2's file too.
    # footprint: "[[0.45, 0.3], [0.45, -0.3], [-0.45, -0.3], [-0.45, 0.3]]"  # or robot_radius
    # deceleration: 0.5

/**/report_node:
  ros__parameters:
    max_photo_days: 0.0  # older photos are deleted; 0 is no limit
    # robot: amr1
    # notify: /etc/lqdm/notify.conf  # Apprise addresses, for alerts
