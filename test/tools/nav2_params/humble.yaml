# A user's file, in the shape of nav2_bringup's on Humble.
amcl:
  ros__parameters:
    base_frame_id: "base_footprint"
    odom_frame_id: "odom"

bt_navigator:
  ros__parameters:
    use_sim_time: True
    # No tree is named, so Nav2's own are used.
    plugin_lib_names:
    - nav2_follow_path_action_bt_node
    - nav2_spin_action_bt_node

controller_server:
  ros__parameters:
    controller_plugins: ["FollowPath"]
    FollowPath:
      plugin: "dwb_core::DWBLocalPlanner"
      BaseObstacle.scale: 0.05

local_costmap:
  local_costmap:
    ros__parameters:
      use_sim_time: True
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.30
      plugins: ["voxel_layer", "inflation_layer"]
      voxel_layer:
        plugin: "nav2_costmap_2d::VoxelLayer"
        observation_sources: scan
        scan: {topic: /scan, data_type: "LaserScan", marking: True}
      inflation_layer:
        plugin: "nav2_costmap_2d::InflationLayer"
        inflation_radius: 0.60  # tuned for the aisles

global_costmap:
  global_costmap:
    ros__parameters:
      use_sim_time: True
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.30
      plugins: ["static_layer", "obstacle_layer", "inflation_layer"]
      static_layer:
        plugin: "nav2_costmap_2d::StaticLayer"
      obstacle_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        observation_sources: scan
        scan: {topic: /scan, data_type: "LaserScan", marking: True}
      inflation_layer:
        plugin: "nav2_costmap_2d::InflationLayer"
        inflation_radius: 0.60  # tuned for the aisles

# The base brakes more gently than it could.
velocity_smoother:
  ros__parameters:
    max_decel: [-1.5, 0.0, -3.0]
    odom_duration: 1.0e-1
