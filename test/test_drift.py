"""What the pose's drift does to the stated error of remembered pixels."""

from dataclasses import replace

import cv2
import numpy as np
from render_support import STREET, played, snapshots

from fov_extrapolation_ros.labels import Source


def test_drift_raises_the_error_of_busy_surfaces_and_hardly_that_of_plain_ones():
    exact = snapshots(STREET, np.arange(8) / 5)[-1]
    drifted = replace(exact, present=replace(exact.present, turn_variance=0.02**2))
    before, after = (played([each], wide_network=False)[0] for each in (exact, drifted))
    remembered = before.source.numpy() == Source.REMEMBERED
    contrast = cv2.morphologyEx(before.bgr, cv2.MORPH_GRADIENT, np.ones((7, 7))).mean(2)[remembered]
    growth = (after.uncertainty - before.uncertainty).numpy()[remembered]
    plain, busy = np.quantile(contrast, [0.25, 0.9])
    assert growth[contrast >= busy].mean() > 0.04 > 3 * growth[contrast <= plain].mean()
    assert (after.source == Source.REMEMBERED).sum() < remembered.sum()
