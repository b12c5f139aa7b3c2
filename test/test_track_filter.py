"""One track, fed with made-up sightings at 10 Hz."""

from types import SimpleNamespace

import numpy as np
import pytest

from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.perception.track_filter import TrackFilter


def followed(steps):
    """Each step is the sideways place of a thing 8 m ahead, its flow's speed, and the share of it that shows."""
    track = None
    for n, (place_m, speed_m_s, shown) in enumerate(steps):
        flow = SimpleNamespace(
            velocity=np.array([0, speed_m_s]), camera_velocity=np.zeros(2), covariance=0.02 * np.eye(2)
        )
        seen = SimpleNamespace(
            detection=SimpleNamespace(label=Label.CAR, error=0.05, is_moving=True, is_new_person=False),
            look=SimpleNamespace(time_ns=n * 10**8, world_from_camera=np.eye(4)),
            flow=flow, patch=SimpleNamespace(mask=np.ones(9)), centre=np.array([8, place_m - (1 - shown), 0]),
            range_m=np.hypot(8, place_m), covariance=0.1 * np.eye(2), width_m=2 * shown, height_m=1.5,
            is_whole=shown == 1, hidden_side=np.array([0, shown < 1]), sprite=lambda position: "picture",
        )  # fmt: skip
        if track:
            track.predict(0.1)
            track.update(seen)
        track = track or TrackFilter(1, seen)
    return track


def test_a_thing_keeps_its_speed_though_its_flow_stops_at_the_pictures_edge():
    steps = [(0.2 * n, 2, 1) for n in range(10)] + [(2 + 0.2 * n, 1, 0.6 - 0.1 * n) for n in range(4)]
    assert followed(steps).state[3] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("speed_m_s", "is_drawn"), [(2, True), (0, False)])
def test_a_confirmed_thing_is_drawn_only_if_it_goes_on_moving(speed_m_s, is_drawn):
    track = followed(
        [(0.2 * n, 2, 1) for n in range(3)] + [(0.4 + 0.1 * n * speed_m_s, speed_m_s, 1) for n in (1, 2, 3)]
    )
    assert track.is_confirmed and bool(track.track().sprite) == is_drawn
