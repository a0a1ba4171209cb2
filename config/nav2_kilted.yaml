# On Kilted and Lyrical, this goes on top of nav2.yaml.

bt_navigator:
  ros__parameters:
    default_nav_to_pose_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree_kilted.xml
    default_nav_through_poses_bt_xml: $(find-pkg-share lqdm_ros)/config/nav2_tree_through_poses_kilted.xml
