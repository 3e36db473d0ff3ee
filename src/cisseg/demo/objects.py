"""Things in a street. Each stands on (x, y), and `m` is the pixels in a metre at that distance."""

from cisseg.classes import Color
from cisseg.demo.canvas import Canvas

_GLASS, _TYRE, _SKIN, _LAMP = (45, 60, 75), (20, 20, 22), (225, 175, 140), (255, 70, 50)


def _vehicle(
    canvas: Canvas, name: str, color: Color, x: float, y: float, w: float, h: float
) -> None:
    for side in (-0.36, 0.36):
        canvas.box(name, _TYRE, x + side * w, y, 0.2 * w, 0.2 * w)
    canvas.box(name, color, x, y - 0.08 * w, w, h)
    for side in (-0.38, 0.38):
        canvas.box(name, _LAMP, x + side * w, y - 0.22 * w, 0.14 * w, 0.07 * w)


def car(canvas: Canvas, x: float, y: float, m: float) -> None:
    color = canvas.vary((40, 70, 170), (30, 50, 120), (60, 100, 190))
    for paint, inset in ((color, 0), (_GLASS, 0.15 * m)):
        low, high = y - 0.9 * m - inset / 2, y - 1.6 * m + inset
        corners = [(-0.9, low), (0.9, low), (0.65, high), (-0.65, high)]
        canvas.polygon("car", paint, *((x + side * (m - inset), v) for side, v in corners))
    _vehicle(canvas, "car", color, x, y, 2 * m, 0.8 * m)


def truck(canvas: Canvas, x: float, y: float, m: float) -> None:
    _vehicle(canvas, "truck", canvas.vary((238, 238, 232)), x, y, 2.4 * m, 2.7 * m)
    canvas.box("truck", (170, 170, 170), x, y - 0.8 * m, 0.05 * m, 2 * m)


def bus(canvas: Canvas, x: float, y: float, m: float) -> None:
    _vehicle(canvas, "bus", canvas.vary((240, 150, 30)), x, y, 2.5 * m, 2.6 * m)
    canvas.box("bus", _GLASS, x, y - 1.7 * m, 2 * m, 0.7 * m)


def tram(canvas: Canvas, x: float, y: float, m: float) -> None:
    color = canvas.vary((20, 160, 150))
    canvas.oval("train", color, x, y - 2.2 * m, 2.2 * m, m)
    canvas.box("train", color, x, y, 2.2 * m, 2.7 * m)
    for side in (-0.5, 0.5):
        canvas.box("train", _GLASS, x + side * m, y - 1.6 * m, 0.7 * m, 0.8 * m)


def _figure(canvas: Canvas, name: str, color: Color, x: float, y: float, m: float) -> None:
    canvas.box(name, color, x, y, 0.8 * m, 0.9 * m)
    canvas.oval(name, _SKIN, x, y - 0.85 * m, 0.5 * m, 0.5 * m)


def person(canvas: Canvas, x: float, y: float, m: float) -> None:
    color = canvas.vary((200, 40, 60), (175, 30, 45))
    for side in (-0.18, 0.18):
        canvas.box("person", (110, 25, 40), x + side * m, y, 0.3 * m, 0.9 * m)
    _figure(canvas, "person", color, x, y - 0.8 * m, m)


def _two_wheeler(canvas: Canvas, name: str, color: Color, x: float, y: float, m: float) -> None:
    for side in (-0.6, 0.6):
        canvas.oval(name, _TYRE, x + side * m, y, 0.9 * m, 0.9 * m)
        canvas.oval(name, color, x + side * m, y - 0.12 * m, 0.66 * m, 0.66 * m)
    canvas.box(name, color, x, y - 0.4 * m, 1.3 * m, 0.55 * m)
    _figure(canvas, "rider", canvas.vary((190, 240, 50)), x, y - 0.9 * m, m)


def bicycle(canvas: Canvas, x: float, y: float, m: float) -> None:
    _two_wheeler(canvas, "bicycle", canvas.vary((235, 120, 190)), x, y, m)


def motorcycle(canvas: Canvas, x: float, y: float, m: float) -> None:
    _two_wheeler(canvas, "motorcycle", canvas.vary((125, 50, 190)), x, y, 1.1 * m)


def tree(canvas: Canvas, x: float, y: float, m: float) -> None:
    canvas.box("vegetation", (75, 60, 35), x, y, 0.35 * m, 2.5 * m)
    for _ in range(7):
        across, up = canvas.rng.normal(0, 0.5), canvas.rng.uniform(1.8, 3.4)
        canvas.oval(
            "vegetation", canvas.vary((50, 110, 45)), x + across * m, y - up * m, 1.7 * m, 1.6 * m
        )


def _pole(canvas: Canvas, x: float, y: float, m: float) -> None:
    canvas.box("pole", canvas.vary((35, 38, 42)), x, y, max(2, 0.35 * m), 3.2 * m)


def traffic_light(canvas: Canvas, x: float, y: float, m: float) -> None:
    _pole(canvas, x, y, m)
    canvas.box("traffic light", (95, 75, 10), x, y - 2.6 * m, 0.9 * m, 1.7 * m)
    for level, lamp in enumerate([(40, 220, 90), (250, 190, 30), (250, 50, 40)]):
        canvas.oval("traffic light", lamp, x, y - (2.7 + level / 2) * m, 0.45 * m, 0.45 * m)


def traffic_sign(canvas: Canvas, x: float, y: float, m: float) -> None:
    _pole(canvas, x, y, m)
    corners = [(-0.9, 3.3), (0, 4.2), (0.9, 3.3), (0, 2.4)]
    color = canvas.vary((250, 225, 40))
    canvas.polygon("traffic sign", color, *((x + u * m, y - v * m) for u, v in corners))
