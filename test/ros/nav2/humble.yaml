planner_server:
  ros__parameters:
    GridBased: {plugin: "nav2_navfn_planner/NavfnPlanner"}
