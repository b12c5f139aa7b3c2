"""Every QoS profile in use. Outputs are reliable: best effort loses most large images, and RViz asks for it."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions, QoSPolicyKind

from fov_extrapolation_ros.messages.scene import KEYFRAME_HISTORY

STREAM = QoSProfile(depth=5, reliability=ReliabilityPolicy.RELIABLE)
POSES = QoSProfile(depth=100, reliability=ReliabilityPolicy.RELIABLE)
KEYFRAMES = QoSProfile(depth=KEYFRAME_HISTORY, durability=DurabilityPolicy.TRANSIENT_LOCAL)

OVERRIDABLE = QoSOverridingOptions(
    (QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY)
)
