# A user's own Nav2 file, as it is before `lqdm nav2` edits it.
planner_server:
  ros__parameters:
    costmap_update_timeout: 1.0
    planner_plugins: ["GridBased"]
    GridBased: {plugin: "nav2_navfn_planner::NavfnPlanner", tolerance: 0.1}

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_footprint
      robot_radius: 0.2
      update_frequency: 2.0
      publish_frequency: 2.0
      always_send_full_costmap: true
      track_unknown_space: true
      static_layer: {plugin: "nav2_costmap_2d::StaticLayer", map_topic: /map}
      obstacle_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        observation_sources: scan
        scan: {topic: /scan, data_type: LaserScan, clearing: true, marking: true, max_obstacle_height: 2.0, raytrace_max_range: 6.0}
      inflation_layer: {plugin: "nav2_costmap_2d::InflationLayer", inflation_radius: 0.4}

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_footprint
      robot_radius: 0.2
      update_frequency: 3.0
      publish_frequency: 3.0
      always_send_full_costmap: true
      rolling_window: true
      width: 7
      height: 7
      resolution: 0.05
      plugins: [voxel_layer, inflation_layer]
      voxel_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        observation_sources: scan
        scan: {topic: /scan, data_type: LaserScan, clearing: true, marking: true, max_obstacle_height: 2.0, raytrace_max_range: 6.0}
      inflation_layer: {plugin: "nav2_costmap_2d::InflationLayer", inflation_radius: 0.4}

collision_monitor:
  ros__parameters:
    base_frame_id: base_footprint
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.5
    stop_pub_timeout: 600.0
    observation_sources: [scan]
    scan: {type: scan, topic: /scan}
