# Every setting, at its default. Copy this file, edit it, and pass it as params_file:= or --config.
# The nodes must agree on how images are prepared, so all settings stand in one section.
/**:
  ros__parameters:
    # `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU that agrees with the CPU.
    device: "auto"

    # `auto` is the fastest for the device; `eager` is plain float32 PyTorch.
    backend: "auto"

    # False runs by geometry alone, as a baseline.
    networks: true

    # The network for depth and labels; `auto` is `large` on a GPU and for photos, and else `small`.
    scene_network: "auto"

    # An ONNX file whose relative inverse depth replaces that network's shape.
    depth_model: ""

    # False leaves the wide view to geometry, which is faster and blurs the unseen.
    wide_network: true

    # Most runs a second of the wide view's network, whose result is warped to the frames between.
    wide_network_rate: 6.0

    # Seconds by which `ahead/…` lies in the future.
    look_ahead: 0.5

    # A folder that `train` wrote, used instead of the shipped weights.
    weights: ""

    # Share of the image's width that is kept, centred. From 0.1 to 1.
    crop: 1.0

    # Taller images are scaled down to this many rows. From 64 to 2160.
    max_height: 480

    # A camera calibration file, used instead of CameraInfo.
    calibration: ""

    # Whether to undo the lens distortion; `auto` judges by CameraInfo and topic.
    rectify: "auto"

    # Horizontal field of view in degrees, used instead of CameraInfo; 0 is unset. From 0 to 170.
    hfov: 0.0

    # A picture of the raw image's shape: black where the robot's own body is, and white elsewhere.
    mask: ""

    # Frame rate of pictures or video that carry no times; 0 is unset, which plays them at 10. From 0 to 1000.
    fps: 0.0

    # Width of the wide image over the width of the input. From 1 to 3.
    fov_scale: 2.0

    # Earlier frames that the memory holds. From 3 to 24.
    max_keyframes: 12

    # Metres above the ground, which set the scale without odometry; 0 is unset. From 0 to 100.
    camera_height: 0.0

    # Degrees that the camera looks down, where TF does not say. From -45 to 90.
    camera_pitch: 0.0

    # Seconds that an image waits for its odometry or TF. From 0 to 5.
    pose_timeout: 0.6

    # The fixed frame in which TF gives the robot's pose; empty takes `odom` or the root.
    odom_frame: ""

    # The robot's frame; empty takes the odometry's child, or `base_link` in TF.
    base_frame: ""

    # Metres to the right view; negative is to the left. It can change while running. From -2 to 2.
    baseline: 0.54

    # Names of several cameras, such as `front,rear`, whose percepts go into one grid.
    cameras: ""

    # Metres along each side of the planner's grid. From 1 to 200.
    map_size: 40.0

    # Metres along each side of its cells. From 0.01 to 2.
    cell_size: 0.2

    # Metres above the ground from which something is an obstacle. From 0.01 to 5.
    obstacle_min_height: 0.3

    # Metres above the ground from which the robot fits under it. From 0.05 to 20.
    obstacle_max_height: 2.2

    # Seconds after which free space that is out of view is unknown again. From 0 to 3600.
    free_timeout: 3.0

    # Seconds without input after which the map is withdrawn. From 0.1 to 3600.
    map_timeout: 1.0
