# On Humble, this goes on top of nav2.yaml. Its navigator cannot read nav2_tree.xml, so keep your own.

global_costmap:
  global_costmap:
    ros__parameters:
      hazard_layer:
        combination_method: 1  # Humble has no 2

bt_navigator:
  ros__parameters:
    default_nav_to_pose_bt_xml: $(find-pkg-share nav2_bt_navigator)/behavior_trees/navigate_to_pose_w_replanning_and_recovery.xml

# Humble's ignores a source that has gone silent. The guard stops the robot when perception dies.
collision_monitor:
  ros__parameters:
    cmd_vel_out_topic: cmd_vel_unguarded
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
