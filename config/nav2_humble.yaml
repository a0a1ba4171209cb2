# On Humble, use the costmaps of nav2.yaml with this collision monitor.
# Humble's ignores a source that has gone silent, so it does not stop the robot when perception
# dies. Only the costmaps' expected_update_rate does: see docs/nav2.md.

collision_monitor:
  ros__parameters:
    source_timeout: 1.0
    polygons: ["FootprintApproach"]
    FootprintApproach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.2
      simulation_time_step: 0.1
      max_points: 2
    observation_sources: ["scan", "lqdm"]
    lqdm:
      type: pointcloud
      topic: /lqdm/hazard_cloud
      min_height: 0.05
      max_height: 2.0
