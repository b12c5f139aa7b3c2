"""What the pipeline's nodes share: lifecycle, a worker thread, publishing on demand, diagnostics."""

import time
import traceback
from functools import cached_property
from threading import Event, Thread
from typing import Any

import torch
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn
from rclpy.publisher import PublisherEventCallbacks

from fov_extrapolation_ros.backends.gpu_check import proven_device
from fov_extrapolation_ros.errors import InputError, out_of_memory_advice
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.messages.outputs import OUTPUTS, OutputMaker
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.camera_input import Arrival, CameraInput
from fov_extrapolation_ros.nodes.conversion import RosBuilder, message_type
from fov_extrapolation_ros.nodes.guarded_node import GuardedNode
from fov_extrapolation_ros.nodes.health import SILENCE_S, Health
from fov_extrapolation_ros.nodes.inbox import Inbox
from fov_extrapolation_ros.nodes.optical_frames import OpticalFrames
from fov_extrapolation_ros.nodes.parameters import declare_settings
from fov_extrapolation_ros.nodes.subscriptions import MatchedSubscription
from fov_extrapolation_ros.nodes.transport import transport_profile
from fov_extrapolation_ros.settings import Settings

MOST_FAILURES = 20
_REMINDER_S, _LOSS_REMINDER_S = 5.0, 30.0
# The executor visits every event handler for every message. A subscriber warns of a wrong QoS itself.
_NO_EVENTS = PublisherEventCallbacks(use_default_callbacks=False)


def _explained(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else out_of_memory_advice(error) or traceback.format_exc()


class StageNode(GuardedNode):
    """Callbacks only file messages in the inbox; the worker answers the newest that is ready."""

    changeable: tuple[str, ...] = ()

    def __init__(self, stage: str, **options: Any) -> None:
        super().__init__(stage, automatically_declare_parameters_from_overrides=True, **options)
        self._stage_name = stage
        self.settings = declare_settings(self, stage, Settings, self.changeable)
        self.device = proven_device(self.settings.device)
        self.inbox, self.health = Inbox(self.settings.pose_timeout if stage == "depth_pose" else 0.0), Health()
        self.inputs: list[MatchedSubscription] = []
        self.failure, self.is_broken = "", False
        self._outputs: dict[str, Any] = {}
        self._worker: Thread | None = None
        self._stopping = Event()
        self._image_arrived = -SILENCE_S
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", qos.stream())
        # Steady, so that a node still speaks while simulated time stands still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._matching = self.create_timer(0.2, self._match_inputs, clock=steady)
        self._matching.cancel()  # until there are inputs, as every wake-up holds up the workers
        self.create_timer(1.0, self._report, clock=steady)

    def load(self) -> None:
        """Makes the stage."""
        raise NotImplementedError

    def answer(self, item: Any) -> None:
        """Runs the stage on one item of the inbox, and publishes."""
        raise NotImplementedError

    def on_image(self, arrival: Arrival) -> None:
        self.inbox.put(arrival)

    def is_ready(self, item: Any, waited_s: float) -> bool:
        return self.camera.is_calibrated

    @cached_property
    def _optical_frames(self) -> OpticalFrames:
        return OpticalFrames(self, self.settings.base_frame)

    def listen(self) -> None:
        self.camera = CameraInput(self, self._prepare, self._optical_frames, self._image_came)
        self.inputs += [self.camera.images, self.camera.infos]
        self._matching.reset()

    def stop_listening(self) -> None:
        while self.inputs:
            self.inputs.pop().close()

    def waiting_for(self) -> str:
        if time.monotonic() - self._image_arrived > SILENCE_S:
            others = ", ".join(self.camera.images.similar_topics()) or "none"
            return f"images on {self.camera.images.topic} (other image topics: {others})"
        if not self.camera.is_calibrated:
            return f"a calibration on {self.camera.infos.topic}; without one, set `calibration` or `hfov`"
        return ""

    def facts(self) -> dict[str, object]:
        dropped = self.inbox.dropped + (self.camera.late if self.inputs else 0)
        return {"dropped": dropped, "device": self.device, "publishing": " ".join(self.read_topics())}

    def warning(self) -> str:
        return self._image_loss()

    def _image_loss(self) -> str:
        if self.inputs and self.camera.images.is_best_effort and self.camera.lost_share > 0.1:
            return (
                f"{self.camera.lost_share:.0%} of the images on {self.camera.images.topic} are lost by its best-effort "
                f"publisher: make that reliable, or start it with FASTRTPS_DEFAULT_PROFILES_FILE={transport_profile()}"
            )
        return ""

    def read_topics(self) -> list[str]:
        # Keyframes are latched for subscribers that have yet to come.
        return [topic for topic, out in self._outputs.items() if out.get_subscription_count() or topic == "keyframes"]

    def publish(self, result: Any) -> None:
        for topic in self.read_topics():
            for message in self.maker(topic, result):
                self._outputs[topic].publish(message)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._prepare = Preparation(self.settings, self.get_logger().info)
            self.load()
        except Exception as error:  # rclpy would swallow it
            self.failure = _explained(error)
            return TransitionCallbackReturn.FAILURE
        self.maker = OutputMaker(RosBuilder(), self.settings.world_frame)
        for topic, output in OUTPUTS.items():
            if output.stage == self._stage_name:
                profile = qos.keyframes() if topic == "keyframes" else qos.stream()
                self._outputs[topic] = self.create_lifecycle_publisher(
                    message_type(output.kind),
                    topic,
                    profile,
                    qos_overriding_options=qos.OVERRIDABLE,
                    event_callbacks=_NO_EVENTS,
                )
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        outcome = super().on_activate(state)
        self.listen()
        self._stopping.clear()
        self._worker = Thread(target=self._work, name=self._stage_name, daemon=True)
        self._worker.start()
        self.get_logger().info(f"active on {self.device}")
        return outcome

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self._worker:
            self._stopping.set()
            self._worker.join()
            self._worker = None
            self.stop_listening()
            self.inbox.clear()
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        while self._outputs:
            self.destroy_lifecycle_publisher(self._outputs.popitem()[1])
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        return self.on_cleanup(state)

    def _image_came(self, arrival: Arrival) -> None:
        self._image_arrived = time.monotonic()
        self.on_image(arrival)

    def _work(self) -> None:
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)  # each thread has its own current device
        failures = 0
        while not (self._stopping.is_set() or self.is_broken):
            taken = None
            try:
                if taken := self.inbox.take(self.is_ready, timeout_s=0.1):
                    self.answer(taken[1])
                    self.health.answered(taken[0])
                    failures = 0
            except Exception as error:  # one bad frame must not blind the robot
                self.on_fault(error)
                if taken is None:  # it is still in the inbox, and would fail again at once
                    self.inbox.clear()
                # A new process mends a failed GPU, for example, but not the user's input.
                failures += not isinstance(error, InputError)
                if failures == MOST_FAILURES:
                    self.get_logger().fatal(f"ending, as {failures} frames in a row have failed: {error}")
                    self.is_broken = True

    def on_fault(self, error: Exception) -> None:
        self.health.failed(out_of_memory_advice(error) or str(error))
        self.get_logger().error(f"dropped a message: {_explained(error)}", throttle_duration_sec=_REMINDER_S)

    def _match_inputs(self) -> None:
        for each in self.inputs:
            each.match()

    def _report(self) -> None:
        if not self._worker:
            return
        waiting_for = self.waiting_for() if self.health.is_idle or not self.health.has_answered else ""
        if waiting_for and self.health.is_idle:
            self.get_logger().warning(f"waiting for {waiting_for}", throttle_duration_sec=_REMINDER_S)
        if loss := self._image_loss():
            self.get_logger().warning(loss, throttle_duration_sec=_LOSS_REMINDER_S)
        status = self.health.status(self.get_fully_qualified_name(), waiting_for, self.warning(), self.facts())
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.maker.build.time(self.now_ns())
        self._diagnostics.publish(report)
