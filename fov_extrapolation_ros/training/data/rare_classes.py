"""Rare classes get more than their share: windows seek them out, and their cut-outs are pasted into other pictures."""

from collections import defaultdict
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import MEMBERS, SURE_BORDER, LabelSet
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Sampler, Window
from fov_extrapolation_ros.training.data.targets import Targets

_CYCLIST = (Label.RIDER, Label.BICYCLE, Label.MOTORCYCLE, LabelSet.CYCLIST)
_PEOPLE = ((Label.PERSON,), _CYCLIST)
# What is cut out as one piece, and its share of the pastes.
_KINDS: dict[tuple[int, ...], float] = {
    (Label.PERSON,): 5, _CYCLIST: 4, (Label.TRUCK,): 1, (Label.BUS,): 1, (Label.TRAIN,): 1,
    (Label.TRAFFIC_LIGHT,): 0.7, (Label.TRAFFIC_SIGN,): 1.5,
}  # fmt: skip
_SOUGHT = (*(label for kind in _KINDS for label in kind), Label.WALL, Label.FENCE)
_MOST_SEARCHED, _FEWEST_PIXELS, _FEWEST_ROWS = 3000, 60, 16
_PERSON_HEIGHT_M, _STANDING_ROWS, _MOST_POSING = 1.7, 64, 900


@dataclass(frozen=True)
class CutOut:
    bgr: np.ndarray
    labels: np.ndarray
    mask: np.ndarray
    parallax: float  # which is also its pixels to the metre
    top_m: float  # below the camera's axis


class RareClasses:
    def __init__(self, streets: Sampler, people: Sampler, targets: Targets) -> None:
        self._targets = targets
        self._holders: dict[int, list[tuple[Clip, int]]] = defaultdict(list)
        self._cut_outs: dict[tuple[int, ...], list[CutOut]] = defaultdict(list)
        for clip, place in streets.spread(_MOST_SEARCHED):
            labels = targets.label_sets(clip.samples[place])
            counts = np.bincount(labels.ravel(), minlength=256)
            for label in (each for each in _SOUGHT if counts[each] >= _FEWEST_PIXELS):
                self._holders[label].append((clip, place))
            self._cut(clip, place, labels, [kind for kind in _KINDS if counts[list(kind)].sum() >= _FEWEST_PIXELS])
        for clip, place in people.spread(_MOST_POSING):
            self._cut_standing(clip.samples[place])

    def _cut_standing(self, sample: Sample) -> None:
        """A photo's largest person, if whole and upright, at the size of one in a street."""
        is_person = np.isin(self._targets.label_sets(sample), (Label.PERSON, LabelSet.PEOPLE))
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(is_person.view(np.uint8))
        number = int(boxes[1:, cv2.CC_STAT_AREA].argmax()) + 1 if count > 1 else 0
        left, top, width, height = boxes[number, :4]
        if number and height > max(2.2 * width, _STANDING_ROWS) and top > 0 and top + height < len(pieces):
            at, size = (
                np.s_[top : top + height, left : left + width],
                (1 + width * _STANDING_ROWS // height, _STANDING_ROWS),
            )
            bgr, cover = (
                cv2.resize(each, size, interpolation=cv2.INTER_AREA)
                for each in (self._targets.image(sample)[at], (pieces[at] == number).astype(np.float32))
            )
            labels = np.full(cover.shape, Label.PERSON, np.uint8)
            self._cut_outs[_PEOPLE[0]].append(CutOut(bgr, labels, cover > 0.5, _STANDING_ROWS / _PERSON_HEIGHT_M, 0.0))

    def _cut(self, clip: Clip, place: int, labels: np.ndarray, kinds: list[tuple[int, ...]]) -> None:
        sample = clip.samples[place]
        if not kinds:
            return
        image, parallax = self._targets.image(sample), self._targets.taught_parallax(sample)
        for kind in kinds:
            # The teacher leaves a thing's doubtful parts unlabelled; they belong to it all the same.
            is_kind = np.isin(labels, kind)
            closed = cv2.morphologyEx(is_kind.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
            pieces = ndimage.label(is_kind | (closed > 0) & (labels == UNKNOWN_LABEL), np.ones((3, 3)))[0]
            for number, at in enumerate(ndimage.find_objects(pieces), 1):
                mask = pieces[at] == number
                pixels_per_m = float(np.median(parallax[at][mask]))
                if not pixels_per_m and kind in _PEOPLE:
                    pixels_per_m = len(mask) / _PERSON_HEIGHT_M
                if pixels_per_m and len(mask) >= _FEWEST_ROWS and mask.sum() >= _FEWEST_PIXELS:
                    top_m = (at[0].start - cache.canonical(sample.camera).cy) / pixels_per_m
                    self._cut_outs[kind].append(CutOut(image[at].copy(), labels[at].copy(), mask, pixels_per_m, top_m))

    def __len__(self) -> int:
        return len(self._holders)

    def draw(self, random: np.random.Generator) -> tuple[Clip, int, float]:
        """A rare class, then a picture that has it, and a column of it as a share of the width."""
        # A class with only a picture or two would be learned by heart.
        weights = np.array([min(len(each), 12) for each in self._holders.values()])
        label = random.choice(list(self._holders), p=weights / weights.sum())
        clip, place = self._holders[label][random.integers(len(self._holders[label]))]
        labels = self._targets.label_sets(clip.samples[place])
        return clip, place, random.choice(np.nonzero(labels == label)[1]) / labels.shape[1]

    def paste(self, window: Window, horizon_row: float | None, random: np.random.Generator) -> None:
        """On a street, a thing stands on the road at its new distance. Without a horizon, people stand anywhere."""
        kinds = [kind for kind in self._cut_outs if horizon_row is not None or kind in _PEOPLE]
        if not kinds:
            return
        shares = np.array([_KINDS[kind] for kind in kinds])
        kind = kinds[random.choice(len(kinds), p=shares / shares.sum())]
        # Tall cut-outs have the most detail to give.
        cut_outs, heights = self._cut_outs[kind], np.array([len(each.mask) for each in self._cut_outs[kind]]) ** 2.0
        thing = cut_outs[random.choice(len(cut_outs), p=heights / heights.sum())]
        is_near = random.random() < (0.5 if horizon_row is None else 0.3)
        zoom = float(np.exp(random.uniform(0.2, 1.3) if is_near else random.uniform(-1, 0.4)))
        height, width = window["labels"].shape
        if horizon_row is None:
            top = random.uniform(0.2, 0.7) * height - random.uniform(0.2, 0.8) * zoom * len(thing.mask)
        else:
            top = horizon_row + zoom * thing.parallax * thing.top_m
        across = zoom * random.choice([-1, 1]) * random.uniform(0.9, 1.15)
        column, others = random.uniform(0, width), np.nonzero(_is_thing(window["labels"]).any(0))[0]
        if len(others) and random.random() < 0.4:  # things that touch must be told apart
            column = random.choice(others) + random.uniform(-0.7, 0.7) * across * thing.mask.shape[1]
        affine = np.array([[across, 0, column - across * thing.mask.shape[1] / 2], [0, zoom, top]])
        thing = _dressed(thing, random) if kind in _PEOPLE else thing
        paste(window, thing, affine, knows_distance=horizon_row is not None)


def _is_thing(labels: np.ndarray) -> np.ndarray:
    return np.asarray(MEMBERS[:, Label.PERSON :].any(1))[labels]


def _dressed(thing: CutOut, random: np.random.Generator) -> CutOut:
    """Most of the labelled people wear dark coats in dull weather. This gives them other light and colours."""
    shade = (thing.bgr + np.float32(2)) / 257
    brightness = float(shade[thing.mask].mean())
    wanted = np.exp(random.uniform(np.log(min(brightness, 0.5)), np.log(0.55)))
    shade *= wanted / brightness
    for start, end in ((0.16, 0.52), (0.52, 1)):
        if random.random() < 0.6:
            shade[round(start * len(shade)) : round(end * len(shade))] *= np.exp(
                random.normal(0, 0.25, 3) + random.normal(0, 0.2)
            )
    return replace(thing, bgr=(255 * shade / (1 + shade**4) ** 0.25).astype(np.uint8))


def paste(window: Window, thing: CutOut, affine: np.ndarray, knows_distance: bool) -> None:
    size, parallax = window["labels"].shape[::-1], thing.parallax * affine[1, 1]
    cover = cv2.warpAffine(thing.mask.astype(np.float32), affine, size)
    if knows_distance:
        cover *= window["taught"] < 1.25 * parallax
    mask = cover > 0.5
    bgr = cv2.warpAffine(thing.bgr, affine, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    labels = cv2.warpAffine(thing.labels, affine, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    is_its_own = np.isin(labels, np.unique(thing.labels[thing.mask]))
    window["image"] = cv2.blendLinear(bgr, window["image"], cover, 1 - cover)
    near_own, near_other = (
        cv2.dilate(each.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        for each in (mask, _is_thing(window["labels"]) & ~mask)
    )
    window["borders"][mask] = UNKNOWN_LABEL  # a cut-out may be a group
    window["borders"][near_own & near_other & _is_thing(thing.labels[thing.mask]).any()] = SURE_BORDER
    window["labels"][mask] = np.where(is_its_own, labels, UNKNOWN_LABEL)[mask]
    if not knows_distance:  # it is at least as near as all that it hides
        parallax = window["taught"][mask].max(initial=0)
    window["taught"][mask], window["measured"][mask] = parallax, 0
