# A user's own Nav2 file, as it is before `lqdm nav2` edits it. What differs from Nav2's
# built-in defaults has nav2_bringup's value, except where a comment says why not.
/**:
  ros__parameters:
    use_sim_time: true
    enable_stamped_cmd_vel: false
    bond_heartbeat_period: 0.0  # no lifecycle manager runs

bt_navigator:
  ros__parameters:
    navigators: [navigate_to_pose, navigate_through_poses]
    navigate_to_pose: {plugin: "nav2_bt_navigator::NavigateToPoseNavigator"}
    navigate_through_poses: {plugin: "nav2_bt_navigator::NavigateThroughPosesNavigator"}
    error_code_names: [compute_path_error_code, follow_path_error_code]
    # These three are wall time, of which a busy machine needs more.
    bt_loop_duration: 50
    default_server_timeout: 2000
    wait_for_service_timeout: 30000

controller_server:
  ros__parameters:
    failure_tolerance: 0.3
    min_x_velocity_threshold: 0.001
    min_theta_velocity_threshold: 0.001

planner_server:
  ros__parameters:
    expected_planner_frequency: 20.0

behavior_server:
  ros__parameters:
    behavior_plugins: [spin, backup, drive_on_heading, wait]
    spin: {plugin: "nav2_behaviors::Spin"}
    backup: {plugin: "nav2_behaviors::BackUp"}
    drive_on_heading: {plugin: "nav2_behaviors::DriveOnHeading"}
    wait: {plugin: "nav2_behaviors::Wait"}

velocity_smoother:
  ros__parameters:
    max_velocity: [0.5, 0.0, 2.0]
    min_velocity: [-0.5, 0.0, -2.0]

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      rolling_window: true
      width: 3
      height: 3
      resolution: 0.05
      robot_radius: 0.22
      update_frequency: 5.0
      publish_frequency: 2.0
      always_send_full_costmap: true
      plugins: [voxel_layer, inflation_layer]
      voxel_layer:
        plugin: "nav2_costmap_2d::VoxelLayer"
        z_resolution: 0.05
        z_voxels: 16
        observation_sources: scan
        scan: {topic: /scan, data_type: LaserScan, clearing: true, max_obstacle_height: 2.0}
      inflation_layer: {plugin: "nav2_costmap_2d::InflationLayer", inflation_radius: 0.7, cost_scaling_factor: 3.0}

global_costmap:
  global_costmap:
    ros__parameters:
      resolution: 0.05
      robot_radius: 0.22
      update_frequency: 1.0
      track_unknown_space: true
      always_send_full_costmap: true
      plugins: [static_layer, obstacle_layer, inflation_layer]
      static_layer: {plugin: "nav2_costmap_2d::StaticLayer", map_topic: /map}
      obstacle_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        observation_sources: scan
        scan: {topic: /scan, data_type: LaserScan, clearing: true, max_obstacle_height: 2.0}
      inflation_layer: {plugin: "nav2_costmap_2d::InflationLayer", inflation_radius: 0.7, cost_scaling_factor: 3.0}

collision_monitor:
  ros__parameters:
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.2
    source_timeout: 1.0
    stop_pub_timeout: 2.0
    polygons: [FootprintApproach]
    FootprintApproach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.2
      min_points: 6
    observation_sources: [scan]
    scan: {type: scan, topic: /scan}
