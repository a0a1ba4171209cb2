# What `lqdm nav2` adds to your Nav2 parameter file. It reads these values from here.
# To merge them by hand, see docs/nav2.md. In the lists, keep your own names beside ours.

local_costmap:
  local_costmap:
    ros__parameters:
      # A layer of its own, after the lidar's and before inflation. In a shared layer, the
      # lidar's rays would erase the hazards.
      plugins: ["voxel_layer", "hazard_layer", "inflation_layer"]
      hazard_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        combination_method: 1
        footprint_clearing_enabled: true
        min_obstacle_height: 0.0  # clearing points, which are under the floor, never mark
        max_obstacle_height: 1.5  # higher marks are for the collision monitor alone
        observation_sources: lqdm
        lqdm:
          topic: /lqdm/hazard_cloud
          data_type: PointCloud2
          marking: true
          clearing: true
          min_obstacle_height: -2.0  # lets the clearing points in
          max_obstacle_height: 2.0  # the default, 0.0, drops every mark
          obstacle_max_range: 50.0
          raytrace_max_range: 50.0
          expected_update_rate: 2.0  # seconds, not Hz

global_costmap:
  global_costmap:
    ros__parameters:
      plugins: ["static_layer", "obstacle_layer", "hazard_layer", "inflation_layer"]
      hazard_layer:  # the same but for one line: ROS parameter files have no anchors
        plugin: "nav2_costmap_2d::ObstacleLayer"
        # 2 leaves unknown space unknown. ON HUMBLE USE 1: there, 2 silently disables the layer.
        combination_method: 2
        footprint_clearing_enabled: true
        min_obstacle_height: 0.0
        max_obstacle_height: 1.5
        observation_sources: lqdm
        lqdm:
          topic: /lqdm/hazard_cloud
          data_type: PointCloud2
          marking: true
          clearing: true
          min_obstacle_height: -2.0
          max_obstacle_height: 2.0
          obstacle_max_range: 50.0
          raytrace_max_range: 50.0
          expected_update_rate: 2.0

# For MPPI, which would otherwise drive backwards over floor that no camera has seen.
controller_server:
  ros__parameters:
    FollowPath:
      vx_min: 0.0

# Humble takes nav2_humble.yaml on top of this file. Kilted and Lyrical take nav2_kilted.yaml.
bt_navigator:
  ros__parameters:
    default_nav_to_pose_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree.xml
    default_nav_through_poses_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree_through_poses.xml

collision_monitor:
  ros__parameters:
    cmd_vel_out_topic: cmd_vel_unguarded  # to the guard, which publishes cmd_vel
    polygons: ["FootprintApproach", "HazardApproach"]
    HazardApproach:  # a polygon of its own, so that the lidar keeps its higher min_points
      type: polygon
      action_type: approach
      footprint_topic: local_costmap/published_footprint
      time_before_collision: 1.2
      simulation_time_step: 0.1
      min_points: 3  # the foot of a pane is a thin line of points
      sources_names: ["lqdm"]
    observation_sources: ["scan", "lqdm"]
    lqdm:
      type: pointcloud
      topic: lqdm/hazard_cloud
      min_height: 0.05  # leaves out the clearing points
      max_height: 2.0  # the marks nearest the robot are at 1.9
      source_timeout: 1.0  # the robot stops this long after the cloud does
