# Where each of the wide view's cells lies in one earlier frame. The cells are a grid of 64 rows with that
# view's field.

builtin_interfaces/Time stamp  # of the earlier frame
uint64 serial                  # of the earlier frame
uint32 revision
geometry_msgs/Transform wide_from_source

# 16UC2: column and row. A value v stands for the position v / 32767 - 0.5, where 0 and 1 are the
# earlier frame's outer edges. The row's lowest bit is 1 if that frame really shows the pixel.
sensor_msgs/Image positions
