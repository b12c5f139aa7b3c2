"""Scores perception and the planner in seeded situations.

    python -m scripts.suite [FIRST_SEED [COUNT]]

Develop on seeds below 1000. The docs' figures are for those from 1008 on, so tune nothing on them.
"""

import argparse
from collections import defaultdict

import cv2
import numpy as np

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.ground import rays_of
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.mapping.grid import FREE
from fov_extrapolation_ros.pipeline import Pipeline, Results
from scripts.situations import Situation

SETTLED_S, _EVERY_S = 6.0, 0.5
Scores = dict[str, float]


def score(situation: Situation, pipeline: Pipeline) -> Scores:
    """Means over every half second, once the robot has had time to calibrate itself."""
    prepare, rows, due_s = Preparation(situation.settings), [], SETTLED_S
    for time_s, raw in situation.frames():
        results = pipeline(prepare(raw))
        if time_s >= due_s:
            rows.append(_frame_scores(situation, time_s, results))
            due_s += _EVERY_S
    return _means(rows)


def _frame_scores(situation: Situation, time_s: float, results: Results) -> Scores:
    assert results.depth_pose and results.planner
    drive, scene, around = situation.drive, results.depth_pose.scene, results.planner
    depth_m, pose, reach_m = drive.view_at(time_s).depth_m, drive.pose_at(time_s), 2.5 if situation.is_room else 15
    true_m = cv2.resize(depth_m, tuple(scene.inverse_depth.shape)[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    is_near = true_m < 3 * reach_m
    actual = np.abs(1 / to_array(scene.inverse_depth) / true_m - 1)[is_near].clip(max=1)
    stated = to_array(scene.mean_depth_error())[is_near]

    # The grid as its reader takes it: round the place that the odometry gives the robot.
    world_from_odom = pose.odom_from_base @ invert(situation.odom_from_base(time_s))
    cells = np.stack([*np.indices(around.grid.shape)[::-1] + 0.5, 0 * around.grid], -1) * around.cell_m
    places = ((cells + around.grid_corner) @ world_from_odom[:3, :3].T + world_from_odom[:3, 3])[..., :2]
    clear_m, is_free = _clearance_m(situation, time_s, places), around.grid == FREE
    from_camera = (np.dstack([places, 0 * clear_m]) - pose.odom_from_camera[:3, 3]) @ pose.odom_from_camera[:3, :3]
    ahead_m, corner = from_camera[..., 2].clip(min=1e-3), rays_of(drive.camera)[:2, -1, -1]
    pixels = (from_camera @ drive.camera.matrix.T)[..., :2] / ahead_m[..., None]
    columns, rows = pixels.astype(np.float32).transpose(2, 0, 1).copy()
    seen_m = cv2.remap(depth_m, columns, rows, cv2.INTER_NEAREST)
    is_open = (np.abs(from_camera[..., :2]) < 0.9 * corner * ahead_m[..., None]).all(2) & (seen_m > 0.9 * ahead_m)
    is_open &= (ahead_m < reach_m) & (clear_m > 6 * around.cell_m)
    return {
        "collisions": float((is_free & (clear_m < 0)).any()),
        "depth_error": actual.mean(),
        "stated_error": stated.clip(max=1).mean(),
        "confidently_wrong": np.mean((actual > 3 * stated) & (stated < 0.5)),
    } | ({"floor_free": is_free[is_open].mean()} if is_open.sum() > 20 else {})


def _clearance_m(situation: Situation, time_s: float, places: np.ndarray) -> np.ndarray:
    """From the nearest box that the robot would hit, and negative within it."""
    settings, nearest_m = situation.settings, np.full(places.shape[:2], np.inf)
    for solid in (each.at(time_s) for each in situation.drive.solids if not each.round):
        low_m, high_m = (solid.centre[2] + sign * solid.half_size[2] for sign in (-1, 1))
        if high_m > 1.5 * settings.obstacle_min_height and low_m < settings.obstacle_max_height:
            x_m, y_m = (np.abs(places[..., n] - solid.centre[n]) - solid.half_size[n] for n in (0, 1))
            nearest_m = np.minimum(nearest_m, np.maximum(x_m, y_m))
    return nearest_m


def _means(rows: list[Scores]) -> Scores:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def _line(title: str, scores: Scores) -> str:
    return f"{title:26}" + "  ".join(f"{name} {value:.3f}" for name, value in scores.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=16)
    asked, groups = parser.parse_args(), defaultdict(list)
    for situation in map(Situation, range(asked.first_seed, asked.first_seed + asked.count)):
        scores = score(situation, Pipeline(situation.settings, ["planner"]))
        place = "room" if situation.is_room else "street"
        print(_line(f"{situation.seed} {place}, {situation.mistake}", scores), flush=True)
        groups["set up rightly" if situation.mistake == "none" else "with a mistake"].append(scores)
    for title, rows in groups.items():
        print(_line(title, _means(rows)))


if __name__ == "__main__":
    main()
