# On top of nav2.yaml: spills that the robot may cross when the way round is too long.
# The cloud carries only lethal hazards, so lower costs come through grids.

# For the params_file of perception.launch.py.
/**/hazard_node:
  ros__parameters:
    class_costs: ["liquid:60"]
    map_topic: /map

local_costmap:
  local_costmap:
    ros__parameters:
      # The grids come first: placed last, they would erase the lidar's obstacles.
      plugins: ["spill_grid", "glass_grid", "voxel_layer", "hazard_layer", "inflation_layer"]
      trinary_costmap: false
      use_maximum: true
      track_unknown_space: false
      spill_grid:
        plugin: "nav2_costmap_2d::StaticLayer"
        map_topic: /lqdm/spill_costmap
      glass_grid:
        plugin: "nav2_costmap_2d::StaticLayer"
        map_topic: /lqdm/obstacle_costmap

global_costmap:
  global_costmap:
    ros__parameters:
      # Never a second StaticLayer here: it would resize the costmap and wipe the walls.
      plugins: ["static_layer", "obstacle_layer", "hazard_layer", "graded_layer", "inflation_layer"]
      graded_layer:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        filter_info_topic: /lqdm/keepout_info

# Run nav2_map_server's costmap_filter_info_server under this name, and list it in a lifecycle manager.
lqdm_filter_info_server:
  ros__parameters:
    type: 0
    filter_info_topic: /lqdm/keepout_info
    mask_topic: /lqdm/keepout_mask
    base: 0.0
    multiplier: 1.0
