"""Ledger's runs are ordinary runs, and it refuses those that cannot work."""

import shutil
from dataclasses import replace

import nbformat
import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import ROOT, assert_same_weights, matrices, run_python
from ledger_tools import Frozen, fitted, uneven_domains
from nbclient import NotebookClient
from plugins import Confident, Tiny

from cisseg import load_config, load_model, load_results, train
from cisseg.errors import CissegError
from cisseg.export import export_model
from cisseg.models import Timm
from cisseg.strategies import CIL, Calibrate, Ledger, Replay, Strategy

SMALL = ["train.crop=[32,64]", "device=cpu", "callbacks=[]"]
SMALL_VIT = ["model.encoder=test_vit", "model.blocks=[0,1]", "model.pretrained=none"]


class Interrupts(Strategy):
    """Ends the process's work in the second task, after Ledger has added that task's sums."""

    def end_task(self, task):
        if task.index == 1 and (ARMED and ARMED.pop()):
            raise KeyboardInterrupt


ARMED = []


@pytest.mark.parametrize("kind", ["class_inc", "domain_inc", "mixed"])
def test_the_shipped_configs_train_rescore_and_report(kind, data, tmp_path, cli):
    model = load_config(f"{kind}/ledger").model
    assert (model.freeze, model.pretrained) == (True, "imagenet")
    assert "dinov2" in model.encoder_name
    settings = [*SMALL, *SMALL_VIT, "strategies=[{name: ledger, width: 16, random_encoder: true}]"]
    run = tmp_path / "run"
    table = cli("train", "--config", f"{kind}/ledger", "--data", data, "--out", run, *settings)
    assert "Ledger" in table
    assert table == cli("eval", run) == cli("eval", run, "--recompute", "--data", data)
    if kind == "mixed":
        cli("report", run, "--out", tmp_path / "report.html")
        assert "Ledger" in (tmp_path / "report.html").read_text("utf-8")


def test_a_resumed_run_counts_no_task_twice(classes, tmp_path):
    strategies = [Ledger(width=24), Interrupts()]
    whole = fitted(classes, strategies)
    ARMED.append(True)
    with pytest.raises(KeyboardInterrupt):
        fitted(classes, strategies, out=tmp_path)
    resumed = fitted(classes, strategies, out=tmp_path)
    assert_same_weights(resumed.network, whole.network)
    assert matrices(resumed.results) == matrices(whole.results)


def test_a_task_is_appended_without_the_earlier_images(data, tmp_path):
    def run(datasets, folder, out=None):
        model = ["model.name=ledger_tools:Frozen", "strategies=[{name: ledger, width: 24}]"]
        overrides = [*SMALL, *model, "model.pretrained=none", f"scenario.datasets={datasets}"]
        return train(load_config("domain_inc/ledger", overrides=overrides), folder, tmp_path / out)

    shutil.copytree(data, tmp_path / "data")
    whole = run("[cityscapes, kitti]", data, "whole")
    run("[cityscapes]", tmp_path / "data", "grown")
    for part in ("leftImg8bit", "gtFine"):
        shutil.rmtree(tmp_path / "data/cityscapes" / part / "train")
    grown = run("[cityscapes, kitti]", tmp_path / "data", "grown")
    assert_same_weights(load_model(grown).network, load_model(whole).network)
    assert grown.stages[-1]["val"] == whole.stages[-1]["val"]


def test_predict_gives_the_masks_that_were_scored(classes, tmp_path):
    results = fitted(classes, out=tmp_path).results
    model, counts = load_model(tmp_path), np.zeros((256, 19), int)
    for image, labels in classes.val["cityscapes"]:
        np.add.at(counts, (labels, model(image)), 1)
    assert counts[:19].tolist() == results.stages[-1]["val"]["cityscapes"]["all"]


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_gives_the_networks_scores(suffix, background, tmp_path):
    fitted(background, model=Frozen(channels=16), out=tmp_path / "run")
    file = tmp_path / f"model{suffix}"
    export_model(tmp_path / "run", file)
    pixels = torch.from_numpy(background.val["cityscapes"][0][0][:29, :51])[None]
    images = pixels.permute(0, 3, 1, 2).float().contiguous()
    if suffix == ".pt2":
        found = torch.export.load(file).module()(images)
    else:
        session = onnxruntime.InferenceSession(file)
        found = torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
    network = load_model(tmp_path / "run").network
    expected = network.segment(pixels)
    torch.testing.assert_close(found[:, network.classes], expected, rtol=0, atol=1e-4)


def test_two_processes_find_the_classifier_of_one(data, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    run_python(*torchrun, "--nproc-per-node=2", ROOT / "tests/ledger_tools.py", data, tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert_same_weights(first, second)
    alone = fitted(uneven_domains(data)).network.state_dict()
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_gpu_finds_the_cpus_classifier_and_goes_on_from_its_run(precision, background, tmp_path):
    on_cpu = fitted(background, precision=precision)
    shorter = replace(background, tasks=background.tasks[:2])
    fitted(shorter, device="cuda", precision=precision, out=tmp_path)
    on_gpu = fitted(background, device="cuda", precision=precision, out=tmp_path)
    assert all(value.is_cuda for value in on_gpu.strategies[0].state.values())
    found, expected = (run.network.adapters["ledger"].weight.cpu() for run in (on_gpu, on_cpu))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 if precision == "fp32" else 1e-2)


def test_a_convolutional_encoder_with_batch_norm_stays_as_it_is(classes):
    model = Timm(encoder="test_resnet", pretrained="none", freeze=True)
    run = fitted(classes, [Ledger(width=16, random_encoder=True)], model)
    norms = [m for m in run.network.encoder.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    assert norms
    assert not any(norm.running_mean.any() for norm in norms)
    assert run.network.adapters["ledger"].weight.isfinite().all()


@pytest.mark.parametrize(
    ("model", "others", "message"),
    [
        (Tiny(), [], "needs a frozen encoder, and Tiny's is not"),
        (Timm(encoder="test_vit", pretrained="none", freeze=True), [], "leaves it random"),
        (Frozen(heads="per_task"), [], "model.heads=shared"),
        *[
            (Frozen(), [other], f"cannot be combined with {type(other).__name__}")
            for other in (CIL(), Replay(), Calibrate(), Confident(), Ledger())
        ],
    ],
)
def test_what_cannot_work_is_refused(model, others, message, classes):
    with pytest.raises(CissegError, match=message):
        fitted(classes, [Ledger(), *others], model)


@pytest.mark.parametrize("name", ["bdd_quick", "bdd_small", "bdd_pretrained", "demo"])
def test_a_benchmark_cannot_take_the_pretrained_encoder_away_unnoticed(name, data):
    with pytest.raises(CissegError, match=r"model|`blocks`"):
        train(load_config("class_inc/ledger", f"benchmarks/{name}", overrides=SMALL), data)


def test_features_that_are_not_finite_are_refused(classes):
    class Broken(Frozen):
        def encoder(self):
            encoder = super().encoder()
            encoder.fine.bias.fill_(torch.inf)
            return encoder

    with pytest.raises(CissegError, match="not finite"):
        fitted(classes, model=Broken())


def test_the_notebook_teaches_a_run_a_new_class(tmp_path):
    notebook = nbformat.read(ROOT / "examples/new_class.ipynb", as_version=4)
    assert all(cell.outputs for cell in notebook.cells[4::2])
    assert notebook.cells[1].source.startswith("encoder = ")
    weights = tmp_path / "random.pt"
    torch.save(timm.create_model("test_vit").state_dict(), weights)
    encoder = {"encoder": "test_vit", "blocks": [0, 1], "enlarge": 1, "pretrained": str(weights)}
    notebook.cells[1].source = f"encoder = {encoder!r}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    (run,) = load_results(tmp_path / "new_class/run")
    assert run.tasks == ["streets", "people"]
    assert run.scenario["tasks"][1]["images"] == 20
    assert "image/png" in notebook.cells[-1].outputs[-1].data
