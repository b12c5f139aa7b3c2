# colcon stops searching at the root package.xml, so the message package has to be named.
build:
  paths: [., fov_extrapolation_msgs]
test:
  paths: [., fov_extrapolation_msgs]
list:
  paths: [., fov_extrapolation_msgs]
