"""Each set of photos, in a small copy of its own layout."""

import json

import numpy as np
import pytest
from scipy.io import savemat
from training_support import save

from fov_extrapolation_ros.datasets.label_sets import SURE_BORDER, LabelSet, borders_between
from fov_extrapolation_ros.datasets.photo_sets import photos_in
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label

PICTURE = np.full((40, 60, 3), 90, np.uint8)
LEFT = np.broadcast_to(np.arange(60) < 30, (40, 60))
CATEGORIES = [
    {"id": 1, "name": "person", "supercategory": "person"},
    {"id": 3, "name": "car", "supercategory": "vehicle"},
    {"id": 32, "name": "tie", "supercategory": "accessory"},
]


def only_photo(folder):
    (photo,) = photos_in(folder)
    return photo.read()


def write_coco(folder, kind, annotations, categories):
    save(folder / "train2017/1.jpg", PICTURE)
    images = [{"id": 1, "file_name": "1.jpg"}, {"id": 2, "file_name": "left out of this copy.jpg"}]
    (folder / "annotations").mkdir(exist_ok=True)
    facts = {"images": images, "categories": categories, "annotations": annotations}
    (folder / f"annotations/{kind}_train2017.json").write_text(json.dumps(facts))


def test_nyu_loses_its_white_frame(tmp_path):
    save(tmp_path / "nyu_datasets/0.jpg", PICTURE)
    save(tmp_path / "nyu_datasets/0.png", np.where(LEFT, 100, 200).astype(np.uint8))
    truth = only_photo(tmp_path)
    assert truth.bgr.shape[:2] == truth.depth_m.shape == (20, 40)
    assert truth.depth_m[0, -1] == pytest.approx(2 * truth.depth_m[0, 0])


def test_rgbdd_counts_millimetres(tmp_path):
    save(tmp_path / "RGB/a_RGB.jpg", PICTURE)
    save(tmp_path / "Depth/a_HR_gt.png", np.full((40, 60), 1250, np.uint16))
    assert (only_photo(tmp_path).depth_m == 1.25).all()


def test_what_lies_round_a_posing_person_is_unknown(tmp_path):
    save(tmp_path / "portraits/Training_Images/1.jpg", PICTURE)
    save(tmp_path / "portraits/Ground_Truth/1.png", 255 * LEFT.astype(np.uint8))
    save(tmp_path / "clothing/photos/1.jpg", PICTURE)
    (tmp_path / "clothing/annotations/pixel-level").mkdir(parents=True)
    savemat(tmp_path / "clothing/annotations/pixel-level/1.mat", {"groundtruth": 7 * LEFT.astype(np.uint8)})
    for name in ("portraits", "clothing"):
        assert np.array_equal(only_photo(tmp_path / name).labels, np.where(LEFT, LabelSet.PEOPLE, UNKNOWN_LABEL))


def test_idds_coarse_classes_become_sets(tmp_path):
    save(tmp_path / "leftImg8bit/train/0/5_image.jpg", PICTURE)
    save(tmp_path / "gtFine/train/0/5_label.png", np.where(LEFT, 0, 3).astype(np.uint8))
    assert np.array_equal(only_photo(tmp_path).labels, np.where(LEFT, Label.ROAD, LabelSet.WHEELED))


def test_cocos_outlines_tell_two_people_apart_and_a_tie_hides_nobody(tmp_path):
    def box(category, left, right, bottom):
        outline = [left, 0, right, 0, right, bottom, left, bottom]
        facts = {"image_id": 1, "iscrowd": 0, "category_id": category, "area": (right - left) * bottom}
        return facts | {"segmentation": [outline]}

    crowd = box(3, 50, 60, 40) | {"iscrowd": 1, "segmentation": {"counts": [50 * 40, 10 * 40]}}
    write_coco(tmp_path, "instances", [box(1, 0, 20, 40), box(1, 20, 40, 39), box(32, 8, 12, 10), crowd], CATEGORIES)
    truth = only_photo(tmp_path)
    assert truth.labels[5, [10, 30, 45, 55]].tolist() == [LabelSet.PEOPLE, LabelSet.PEOPLE, LabelSet.STILL, Label.CAR]
    assert borders_between(truth.instances)[20, [10, 20, 39, 55]].tolist() == [0, SURE_BORDER, 0, UNKNOWN_LABEL]


def test_cocos_panoptic_masks_give_sky(tmp_path):
    save(
        tmp_path / "annotations/panoptic_train2017/1.png", np.where(LEFT[..., None], [0, 1, 2], [0, 0, 9]).astype("u1")
    )
    segments = [
        {"id": number, "category_id": kind, "area": 1200, "iscrowd": 0} for number, kind in ((258, 1), (9, 187))
    ]
    sky = {"id": 187, "name": "sky-other-merged", "supercategory": "sky", "isthing": 0}
    annotation = {"image_id": 1, "file_name": "1.png", "segments_info": segments}
    write_coco(tmp_path, "panoptic", [annotation], [*CATEGORIES, sky])
    assert np.array_equal(only_photo(tmp_path).labels, np.where(LEFT, LabelSet.PEOPLE, Label.SKY))
