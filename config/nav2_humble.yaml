# On Humble, this goes on top of nav2.yaml.

global_costmap:
  global_costmap:
    ros__parameters:
      hazard_layer:
        combination_method: 1  # Humble has no 2

bt_navigator:
  ros__parameters:
    default_nav_to_pose_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree_humble.xml
    default_nav_through_poses_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree_through_poses_humble.xml
    plugin_lib_names:  # if you have this list, it needs these among its names
      - nav2_back_up_action_bt_node
      - nav2_clear_costmap_service_bt_node
      - nav2_compute_path_through_poses_action_bt_node
      - nav2_compute_path_to_pose_action_bt_node
      - nav2_drive_on_heading_bt_node
      - nav2_follow_path_action_bt_node
      - nav2_goal_updated_condition_bt_node
      - nav2_pipeline_sequence_bt_node
      - nav2_rate_controller_bt_node
      - nav2_recovery_node_bt_node
      - nav2_remove_passed_goals_action_bt_node
      - nav2_wait_action_bt_node

# Only if you run one. It ignores a silent source, so the guard alone stops for a dead camera.
collision_monitor:
  ros__parameters:
    HazardApproach:
      max_points: 2
