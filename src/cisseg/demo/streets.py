"""Generates street scenes in Cityscapes' layout."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from cisseg.classes import Color
from cisseg.demo import objects
from cisseg.demo.canvas import Canvas
from cisseg.files import atomic_write

_CAMERA_HEIGHT = 2.2
_NEAR, _FAR = 2.5, 60

Thing = Callable[[Canvas, float, float, float], None]


class _Street:
    """Positions are in metres: to the right of the camera, above the road, and ahead."""

    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.rng = canvas, canvas.rng
        self.horizon = canvas.height * self.rng.uniform(0.42, 0.52)
        self.centre = canvas.width * self.rng.uniform(0.4, 0.6)
        self.focal_length = 0.6 * canvas.width
        self.kerb = self.rng.uniform(3, 3.8)

    def project(self, right: float, up: float, ahead: float) -> tuple[float, float]:
        metre = self.focal_length / ahead
        return self.centre + right * metre, self.horizon + (_CAMERA_HEIGHT - up) * metre

    def strip(
        self,
        name: str,
        color: Color,
        right: tuple[float, float],
        up: tuple[float, float],
        ahead: tuple[float, float] = (_NEAR, _FAR),
    ) -> None:
        """A flat or upright band that runs along the street."""
        corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
        self.canvas.polygon(
            name, color, *(self.project(right[i], up[i], ahead[j]) for i, j in corners)
        )

    def ground(self) -> None:
        canvas, middle = self.canvas, self.canvas.width / 2
        canvas.box(
            "terrain",
            canvas.vary((135, 175, 85)),
            middle,
            canvas.height,
            canvas.width,
            canvas.height,
        )
        sky = np.array(canvas.vary((170, 205, 240), (200, 215, 232)))
        for band in range(8):
            red, green, blue = (sky - band * np.array([6, 4, 1])).tolist()
            bottom = self.horizon * (1 - band / 8)
            canvas.box("sky", (red, green, blue), middle, bottom, canvas.width, bottom)
        edge = self.kerb + 1.5
        self.strip("sidewalk", canvas.vary((175, 168, 160)), (-edge, edge), (0, 0))
        self.strip("road", canvas.vary((88, 88, 94)), (-self.kerb, self.kerb), (0, 0))
        for ahead in np.arange(self.rng.uniform(_NEAR, 5), 40, 4):
            self.strip("road", (215, 215, 205), (-0.06, 0.06), (0, 0), (ahead, ahead + 1.8))

    def roadside(self, side: int) -> None:
        canvas, front, far = self.canvas, side * (self.kerb + 4.5), float(_FAR)
        while far > 6:
            near, height = far * self.rng.uniform(0.5, 0.7), self.rng.uniform(5, 9)
            color = canvas.vary((205, 180, 145), (190, 160, 130), (215, 195, 170))
            self.strip("building", color, (front, front), (0, height), (near, far))
            for ahead in np.arange(near + 0.6, far - 1.4, 2.2):
                for up in np.arange(1.6, height - 1.4, 2):
                    self.strip(
                        "building",
                        (110, 120, 135),
                        (front, front),
                        (up, up + 1),
                        (ahead, ahead + 1),
                    )
            far = near
        border, ahead = side * (self.kerb + 2.8), (self.rng.uniform(4, 8), self.rng.uniform(16, 30))
        kind = self.rng.random()
        if kind < 0.4:
            self.strip("wall", canvas.vary((155, 80, 60)), (border, border), (0, 1.5), ahead)
        elif kind < 0.8:
            self.strip("fence", canvas.vary((120, 95, 40)), (border, border), (0, 1.4), ahead)
            for post in np.arange(*ahead, 0.7):
                self.strip("fence", (160, 130, 60), (border, border), (0, 1.4), (post, post + 0.25))

    def populate(self) -> None:
        rng, placed = self.rng, []

        def place(
            thing: Thing, chance: float, right: float, nearest: float, farthest: float
        ) -> None:
            if rng.random() < chance:
                placed.append((rng.uniform(nearest, farthest), right, thing))

        for side in (-1, 1):
            for _ in range(2):
                place(objects.tree, 0.6, side * (self.kerb + 2.2), 9, 26)
            signal = objects.traffic_light if rng.random() < 0.5 else objects.traffic_sign
            place(signal, 0.8, side * (self.kerb + 0.3), 6.5, 10)
            place(objects.person, 0.65, side * (self.kerb + 0.9), 6, 10)
        lane = rng.choice([-1, 1]) * self.kerb / 2
        # As in the paper's split, a third of the scenes hold a truck, a bus or a motorcycle.
        if rng.random() < 1 / 3:
            place(objects.truck if rng.random() < 0.5 else objects.bus, 0.9, lane, 7, 13)
            place(objects.motorcycle, 0.6, rng.uniform(-2, 2), 5, 7)
        else:
            place(objects.car, 0.7, lane, 6, 16)
        place(objects.tram if rng.random() < 0.3 else objects.car, 0.9, -lane, 6.5, 14)
        place(objects.bicycle, 0.4, rng.choice([-1, 1]) * (self.kerb - 0.8), 5, 7)
        for ahead, right, thing in sorted(placed, key=lambda item: -item[0]):
            thing(self.canvas, *self.project(right, 0, ahead), self.focal_length / ahead)


def street_scene(rng: np.random.Generator, height: int = 64) -> tuple[Image.Image, Image.Image]:
    """A 2:1 picture and its Cityscapes labelIds."""
    street = _Street(Canvas(2 * height, height, rng))
    street.ground()
    street.roadside(-1)
    street.roadside(1)
    street.populate()
    return street.canvas.finish()


def write_dataset(root: Path, frames: dict[str, int], height: int = 64, seed: int = 0) -> None:
    """`frames` says how many each split gets. Files that exist are kept."""
    for number, (split, count) in enumerate(frames.items()):
        for index in range(count):
            id = f"generated_{number:06}_{index:06}"
            paths = (
                root / "leftImg8bit" / split / "generated" / f"{id}_leftImg8bit.png",
                root / "gtFine" / split / "generated" / f"{id}_gtFine_labelIds.png",
            )
            if all(path.exists() for path in paths):
                continue
            scene = street_scene(np.random.default_rng([seed, number, index]), height)
            for path, picture in zip(paths, scene, strict=True):
                with atomic_write(path) as file:
                    picture.save(file, "PNG", compress_level=1)
