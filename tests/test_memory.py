"""The published recipes against the cards that their authors used, by torch's own count."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import METHODS, loaded, program_for, save

from cisseg import load_config
from cisseg.data import ScenarioPlan


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    """ADE20K's 100-10 in its last step: 140 classes and a background, then 10 more."""
    root, rng = tmp_path_factory.mktemp("ade"), np.random.default_rng(0)
    for split in ("train", "val"):
        for index in range(2):
            save(root / f"{split}/{index}.png", rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
            save(
                root / f"{split}_masks/{index}.png",
                rng.integers(151, size=(64, 64), dtype=np.uint8),
            )
    names = [f"class {number}" for number in range(151)]
    splits = {s: {"images": s, "masks": f"{s}_masks"} for s in ("train", "val")}
    return ScenarioPlan(
        datasets=[{"name": "folder", "classes": names, "splits": splits}],
        tasks=[{"classes": names[1:141]}, {"classes": names[141:]}],
        background=names[0],
        split="overlapped",
        holdout=0,
    ).build(root)


@pytest.mark.gpu
@pytest.mark.inductor
@pytest.mark.parametrize("method", ["ft", "mib_ewf", "plop", "dkd"])
def test_half_of_ade20ks_batch_fits_a_24_gb_card(many_classes, method, monkeypatch):
    """Eagerly, as under torchrun. It reads no value, so a stand-in that computes none will do."""
    monkeypatch.setattr(
        "cisseg.strategies.plop.median_entropies",
        lambda task: torch.zeros(task.old_outputs, device=task.device),
    )
    config = load_config(
        "class_inc/mib", "protocols/ade20k_100-10_overlapped", overrides=["model.pretrained=none"]
    )
    recipe = replace(config.train, batch_size=config.train.batch_size // 2).to_dict()
    program = program_for(many_classes, METHODS[method], 1, config.model, "cuda", **recipe)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with loaded(program) as training:
        for _ in range(2):
            training.update(training.losses)
    peak = torch.cuda.max_memory_reserved() / 2**30
    print(
        f"{method}: {peak:.1f} GiB reserved, {torch.cuda.max_memory_allocated() / 2**30:.1f} used"
    )
    assert peak < 22  # The rest is for CUDA's context, cuDNN's workspace and DDP's buckets.
