# A user's file, in the shape of nav2_bringup's on Kilted.
amcl:
  ros__parameters:
    base_frame_id: "base_footprint"
    odom_frame_id: "odom"

bt_navigator:
  ros__parameters:
    error_code_name_prefixes:
      - compute_path
      - follow_path

controller_server:
  ros__parameters:
    controller_plugins: ["FollowPath"]
    goal_checker_plugins: ["general_goal_checker"] # one is enough
    FollowPath:
      plugin: "nav2_mppi_controller::MPPIController"
      vx_min: -0.30
      motion_model: "DiffDrive"

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.30
      plugins: ["voxel_layer", "inflation_layer"]
      filters: ["keepout_filter"]
      keepout_filter:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        enabled: KEEPOUT_ZONE_ENABLED
      voxel_layer:
        plugin: "nav2_costmap_2d::VoxelLayer"
        observation_sources: scan
        scan: {topic: scan, data_type: "LaserScan", marking: True}
      inflation_layer:
        plugin: "nav2_costmap_2d::InflationLayer"
        inflation_radius: 0.60  # tuned for the aisles

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.30
      plugins: ["static_layer", "obstacle_layer", "inflation_layer"]
      filters: ["keepout_filter"]
      keepout_filter:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        enabled: KEEPOUT_ZONE_ENABLED
      static_layer:
        plugin: "nav2_costmap_2d::StaticLayer"
      obstacle_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        observation_sources: scan
        scan: {topic: scan, data_type: "LaserScan", marking: True}
      inflation_layer:
        plugin: "nav2_costmap_2d::InflationLayer"
        inflation_radius: 0.60  # tuned for the aisles

# The base brakes more gently than it could.
velocity_smoother:
  ros__parameters:
    max_decel: [-1.5, 0.0, -3.0]
    odom_duration: 1.0e-1

collision_monitor:
  ros__parameters:
    base_frame_id: "base_footprint"
    cmd_vel_in_topic: "cmd_vel_smoothed"
    cmd_vel_out_topic: "cmd_vel"
    polygons: ["FootprintApproach"]
    FootprintApproach:
      type: "polygon"
      action_type: "approach"
      min_points: 6
    observation_sources: ["scan"]
    scan: {type: "scan", topic: "scan"}

docking_server:
  ros__parameters:
    dock_plugins: ['charger']
