"""The figures that Kalb et al. published (arXiv 2209.08023), for `eval --paper`."""

from cisseg.results.run import Results

_CLASS_SUBSETS = [[0, 1, 2, 3, 8, 9, 10], [14, 15, 16, 17, 18], [4, 5, 6, 7, 11, 12, 13]]

# Table II: S1 and S2 after S2; S1, S2, S3 and all classes after S3.
_CLASS_INCREMENTAL: dict[tuple[str, str], tuple[float | None, ...]] = {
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
_DOMAIN_INCREMENTAL: dict[tuple[str, str], tuple[float | None, ...]] = {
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


def published(run: Results) -> tuple[tuple[float | None, ...] | None, str]:
    """The paper's row for this method and model, if any, and a note on where it comes from."""
    key = (run.method, run.settings["model"]["name"])
    source = "Rows marked 'paper' are Kalb et al.'s published figures, not ours,"
    if len(run.domains) == 1 and list(run.subsets.values()) == _CLASS_SUBSETS:
        return _CLASS_INCREMENTAL.get(key), f"{source} on full-size Cityscapes."
    if len(run.domains) == len(run.scenario["tasks"]) == 2 and not run.subsets:
        slip = "LwF's mean is corrected from the printed 44.0."
        return _DOMAIN_INCREMENTAL.get(key), f"{source} on full-size BDD100K → Cityscapes. {slip}"
    return None, "The paper has no figures for this scenario."
