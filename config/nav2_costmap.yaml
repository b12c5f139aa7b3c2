# A Nav2 local costmap on the planner's grid. Paste it over the same section of your Nav2 parameters.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom            # the frame of your odometry, in which the grid is published
      robot_base_frame: base_link
      robot_radius: 1.0
      update_frequency: 10.0
      publish_frequency: 2.0
      rolling_window: true          # otherwise the layer resizes the costmap at every message
      width: 40
      height: 40
      resolution: 0.2
      track_unknown_space: true     # otherwise never-seen space counts as free
      plugins: ["fov_layer", "inflation_layer"]
      # The static layer replaces all of its cells with each grid, so what is no longer reported is cleared.
      # It also overwrites the layers before it, so keep it first.
      fov_layer:
        plugin: "nav2_costmap_2d::StaticLayer"
        map_topic: /fov/planner/grid
        map_subscribe_transient_local: false  # the grid is not latched, and would not be heard
        footprint_clearing_enabled: true      # the camera never sees the ground under the robot
      inflation_layer:
        plugin: "nav2_costmap_2d::InflationLayer"
        inflation_radius: 1.5
