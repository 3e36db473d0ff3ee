"""Published mIoU, by method. `paper.py` decides beside which runs a figure belongs."""

KALB = "Kalb et al. 2021 (arXiv 2209.08023)"

KALB_SUBSETS = [
    {"road", "sidewalk", "building", "wall", "vegetation", "terrain", "sky"},
    {"truck", "bus", "train", "motorcycle", "bicycle"},
    {"fence", "pole", "traffic light", "traffic sign", "person", "rider", "car"},
]

# Table II: S1 and S2 after S2; S1, S2, S3 and all classes after S3.
KALB_CLASS_INCREMENTAL: dict[tuple[str, str], tuple[float | None, ...]] = {
    ("Joint", "erfnet"): (None, None, 83.8, 76.2, 81.0, 68.7),
    ("FT", "erfnet"): (32.6, 58.1, 32.8, 12.0, 79.9, 16.1),
    ("FE", "erfnet"): (79.2, 49.0, 79.2, 49.0, 64.8, 39.6),
    ("L2", "erfnet"): (79.2, 49.5, 78.7, 48.4, 65.0, 39.8),
    ("MAS", "erfnet"): (49.4, 60.0, 53.2, 40.4, 76.6, 30.5),
    ("EWC", "erfnet"): (26.3, 58.9, 46.8, 33.6, 79.3, 25.2),
    ("CIL", "erfnet"): (78.3, 69.8, 78.1, 42.3, 82.0, 56.6),
    ("LwF", "erfnet"): (77.2, 68.3, 76.4, 38.1, 82.6, 53.9),
    ("CIL+R 32", "erfnet"): (78.3, 64.6, 77.4, 43.3, 82.0, 56.0),
    ("Replay 32", "erfnet"): (67.7, 59.2, 67.3, 38.0, 80.8, 39.8),
    ("Replay 64", "erfnet"): (69.3, 58.0, 68.4, 42.6, 79.8, 39.8),
}

# Tables III and I: BDD100K, Cityscapes, and their mean where the paper gives one.
KALB_DOMAIN_INCREMENTAL: dict[tuple[str, str], tuple[float | None, ...]] = {
    ("Joint", "erfnet"): (53.9, 64.3, 59.1),
    ("FE", "erfnet"): (36.9, 54.3, 45.6),
    ("FT", "erfnet"): (31.1, 68.7, 49.9),
    ("L2", "erfnet"): (37.4, 55.6, 46.6),
    ("MAS", "erfnet"): (34.3, 54.8, 44.5),
    ("EWC", "erfnet"): (34.4, 67.0, 50.7),
    ("LwF", "erfnet"): (39.3, 60.9, 50.1),
    ("Replay 32", "erfnet"): (42.8, 69.2, 56.0),
    ("Replay 64", "erfnet"): (44.6, 67.6, 56.1),
    ("LwF+R 32", "erfnet"): (43.1, 62.1, 52.6),
    ("Joint", "deeplabv3"): (59.6, 73.0, None),
    ("FT", "deeplabv3"): (53.0, 71.1, None),
}

# The overlapped protocols of the field, and their tasks' numbers of classes.
FIELD_PROTOCOLS: dict[tuple[str, str], list[int]] = {
    ("voc", "15-5"): [15, 5],
    ("voc", "15-1"): [15, *[1] * 5],
    ("voc", "10-1"): [10, *[1] * 10],
    ("ade20k", "100-50"): [100, 50],
    ("ade20k", "100-10"): [100, *[10] * 5],
    ("ade20k", "100-5"): [100, *[5] * 10],
}

_MIB = "Cermelli et al. 2020 (MiB)"
_PLOP = "Douillard et al. 2021 (PLOP) and Cha et al. 2021 (SSUL)"
_DKD = "the released checkpoints of Baek et al. 2022 (DKD)"

# The source, whether its mean has the background, and the final mIoU for each of FIELD_PROTOCOLS.
FIELD: dict[str, tuple[str, bool, tuple[float | None, ...]]] = {
    "Joint": (_MIB, False, (77.4, 77.4, 77.4, 38.9, 38.9, 38.9)),
    "FT": (_MIB, False, (9.8, 0.6, None, None, None, None)),
    "MiB": (_PLOP, True, (70.08, 29.29, 12.65, 32.79, 29.24, 25.96)),
    "PLOP": (_PLOP, True, (70.09, 54.64, 30.45, 32.94, 31.59, 28.75)),
    "DKD": (_DKD, True, (73.95, 70.50, 60.43, 35.55, 34.53, None)),
}
