"""What the nodes rely on in cv_bridge, message_filters and tf2_ros, whether real or stand-ins."""

import array

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: run scripts/test")

from message_filters import SimpleFilter, TimeSynchronizer
from sensor_msgs.msg import Image
from tf2_ros import StaticTransformBroadcaster, TransformBroadcaster

from fov_extrapolation_ros.geometry.poses import from_rotation_vector, interpolate
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.nodes.conversion import RosBuilder, unpack
from fov_extrapolation_ros.nodes.pose_input import LiveTransforms

BUILD = RosBuilder()


@pytest.mark.parametrize(
    ("encoding", "shape", "element"),
    [
        ("bgr8", (3, 5, 3), "u1"),
        ("mono8", (3, 5), "u1"),
        ("32FC1", (3, 5), "f4"),
        ("32FC2", (3, 5, 2), "f4"),
        ("16UC2", (3, 5, 2), "u2"),
    ],
)
def test_images_pass_through_the_bridge(encoding, shape, element):
    values = np.arange(np.prod(shape)).reshape(shape).astype(element)
    message = BUILD.image(BUILD.header(7, "camera"), values, encoding)
    assert (message.encoding, message.step, stamp_ns(message)) == (encoding, values[0].nbytes, 7)
    assert np.array_equal(unpack(message), values) and unpack(message).dtype == values.dtype


def test_the_bridge_skips_row_padding_and_refuses_an_unknown_encoding():
    message = Image(height=2, width=2, encoding="mono8", step=3, data=array.array("B", [1, 2, 0, 3, 4, 0]))
    assert unpack(message).tolist() == [[1, 2], [3, 4]]
    message.encoding = "sepia9"
    with pytest.raises(ValueError, match="sepia9"):
        unpack(message)


def test_the_synchroniser_pairs_equal_stamps_and_stalls_after_a_loop_until_cleared():
    inputs, paired = [SimpleFilter(), SimpleFilter()], []
    synchroniser = TimeSynchronizer(inputs, 2)
    synchroniser.registerCallback(lambda first, second: paired.append((stamp_ns(first), stamp_ns(second))))

    def send(*arrivals):
        for which, stamp in arrivals:
            inputs[which].signalMessage(Image(header=BUILD.header(stamp, "")))

    send((0, 10), (0, 11), (1, 11), (0, 12), (0, 1), (1, 1))
    assert paired == [(11, 11)]
    for queue in synchroniser.queues:
        queue.clear()
    send((0, 2), (1, 2))
    assert paired == [(11, 11), (2, 2)]


def test_tf_interpolates_chains_and_keeps_fixed_links_when_cleared(probe):
    transforms, second = LiveTransforms(probe.node), 10**9
    moving, fixed = TransformBroadcaster(probe.node), StaticTransformBroadcaster(probe.node)
    mount, end = from_rotation_vector([0.1, 0, 0], [1, 0, 2]), from_rotation_vector([0, 0, 0.4], [4, 2, 0])
    fixed.sendTransform([BUILD.link(0, "base", "camera", mount)])
    probe.spin(0.5)
    moving.sendTransform([BUILD.link(second, "odom", "base", np.eye(4)), BUILD.link(2 * second, "odom", "base", end)])
    probe.until(lambda: transforms.lookup("odom", "camera", 2 * second))
    transforms.refresh()
    assert transforms.parents() == {"camera": "base", "base": "odom"}
    found = transforms.lookup("odom", "camera", second + second // 4)[1]
    np.testing.assert_allclose(found, interpolate(np.eye(4), end, 0.25) @ mount, atol=1e-9)
    assert (transforms.lookup("odom", "camera", None)[0], transforms.lookup("base", "camera", None)[0]) == (
        2 * second,
        0,
    )
    assert transforms.lookup("odom", "camera", 3 * second) is transforms.lookup("odom", "moon", None) is None
    transforms.clear()
    assert transforms.lookup("odom", "camera", None) is None
    np.testing.assert_allclose(transforms.lookup("base", "camera", second)[1], mount, atol=1e-9)
