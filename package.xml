<?xml version="1.0"?>
<package format="3">
  <name>lqdm_ros</name>
  <version>0.4.0</version>
  <description>Spills and glass from a colour camera, as costmap layers for stock Nav2</description>
  <maintainer email="maintainers@lqdm-ros.example">The lqdm_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- torch, timm and the other Python libraries come from pip: see docs/install.md. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>ros2run</test_depend>
  <test_depend>cv_bridge</test_depend>
  <test_depend>lifecycle_msgs</test_depend>
  <test_depend>nav2_behaviors</test_depend>
  <test_depend>nav2_bringup</test_depend>
  <test_depend>nav2_bt_navigator</test_depend>
  <test_depend>nav2_collision_monitor</test_depend>
  <test_depend>nav2_controller</test_depend>
  <test_depend>nav2_costmap_2d</test_depend>
  <test_depend>nav2_map_server</test_depend>
  <test_depend>nav2_mppi_controller</test_depend>
  <test_depend>nav2_msgs</test_depend>
  <test_depend>nav2_navfn_planner</test_depend>
  <test_depend>nav2_planner</test_depend>
  <test_depend>nav2_regulated_pure_pursuit_controller</test_depend>
  <test_depend>nav2_velocity_smoother</test_depend>
  <test_depend>tf2_ros_py</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
