# Merge these keys into your own Nav2 parameter file. docs/nav2.md walks through it.
# The layer names other than hazard_layer are those of nav2_bringup: keep your own.

local_costmap:
  local_costmap:
    ros__parameters:
      # A layer of its own, after the lidar's and before inflation. In a shared layer, the
      # lidar's rays would erase the hazards.
      plugins: ["voxel_layer", "hazard_layer", "inflation_layer"]
      hazard_layer:
        plugin: "nav2_costmap_2d::ObstacleLayer"
        combination_method: 1  # on Humble, 2 silently disables the layer
        footprint_clearing_enabled: true
        min_obstacle_height: 0.0  # erasers, which are under the floor, never mark
        max_obstacle_height: 2.0
        observation_sources: lqdm
        lqdm:
          topic: /lqdm/hazard_cloud
          data_type: PointCloud2
          marking: true
          clearing: true
          min_obstacle_height: -2.0  # lets the erasers in
          max_obstacle_height: 2.0  # the default, 0.0, drops every mark
          obstacle_max_range: 50.0
          raytrace_max_range: 50.0
          expected_update_rate: 2.0  # seconds, not Hz

global_costmap:
  global_costmap:
    ros__parameters:
      plugins: ["static_layer", "obstacle_layer", "hazard_layer", "inflation_layer"]
      hazard_layer:  # the same again: ROS parameter files have no anchors
        plugin: "nav2_costmap_2d::ObstacleLayer"
        combination_method: 1
        footprint_clearing_enabled: true
        min_obstacle_height: 0.0
        max_obstacle_height: 2.0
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

# For Humble, take this part from nav2_humble.yaml.
collision_monitor:
  ros__parameters:
    polygons: ["FootprintApproach"]
    FootprintApproach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.2
      simulation_time_step: 0.1
      min_points: 3  # the foot of a pane is a thin line of points
    observation_sources: ["scan", "lqdm"]
    lqdm:
      type: pointcloud
      topic: /lqdm/hazard_cloud
      min_height: 0.05  # leaves out the erasers
      max_height: 2.0
      source_timeout: 1.0  # the robot stops this long after the cloud does
