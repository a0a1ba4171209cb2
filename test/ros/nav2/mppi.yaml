controller_server:
  ros__parameters:
    FollowPath:
      plugin: "nav2_mppi_controller::MPPIController"
      batch_size: 1000  # MPPI's own default, and half of nav2_bringup's
      prune_distance: 1.7
      critics: [ConstraintCritic, CostCritic, GoalCritic, GoalAngleCritic, PathAlignCritic, PathFollowCritic, PathAngleCritic, PreferForwardCritic]
      PathAlignCritic: {cost_weight: 14.0, max_path_occupancy_ratio: 0.05}
      PathFollowCritic: {offset_from_furthest: 5}
      PathAngleCritic: {cost_weight: 2.0, max_angle_to_furthest: 1.0}
