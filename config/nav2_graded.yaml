# On top of nav2.yaml: spills that the robot may cross when the way round is too long.
# The cloud carries only lethal hazards, so lower costs come through a keepout mask.
# Use no StaticLayer for them. It wipes a global costmap's walls, and stalls Lyrical's controller.

local_costmap:
  local_costmap:
    ros__parameters:
      plugins: ["voxel_layer", "hazard_layer", "graded_layer", "inflation_layer"]
      graded_layer:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        filter_info_topic: /lqdm/keepout_info

global_costmap:
  global_costmap:
    ros__parameters:
      plugins: ["static_layer", "obstacle_layer", "hazard_layer", "graded_layer", "inflation_layer"]
      graded_layer:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        filter_info_topic: /lqdm/keepout_info

# The launch files apply the rest. Keep it out of Nav2's file, which a /** key breaks in a namespace.
/**/hazard_node:
  ros__parameters:
    class_costs: ["liquid:60"]
    map_topic: /map

lqdm_filter_info_server:  # nav2_map_server's costmap_filter_info_server
  ros__parameters:
    type: 0
    filter_info_topic: /lqdm/keepout_info
    mask_topic: /lqdm/keepout_mask
    base: 0.0
    multiplier: 1.0
