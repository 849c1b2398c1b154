import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import cli

from hypersurv import CohortDataModule, InputError
from hypersurv.data.cohort import Cohort
from hypersurv.data.store import StoreWriter

BUILD = "build", "c.zarr", "--clinical", "c.csv", "--slides", "slides"


@pytest.fixture
def bags():
    Path("c.csv").write_text("patient_id,os_days,os_event\nA,5,1\nB,9,0\n[red]C,,1\n")
    Path("slides").mkdir()
    bags = {
        name: torch.randn(size, 4).half() for name, size in (("A_1", 1500), ("A_2", 3), ("Z", 2))
    }
    for name, bag in bags.items():
        torch.save(bag, f"slides/{name}.pt")
    return bags


def test_a_store_holds_what_went_in_and_names_what_did_not(bags):
    shown = cli(*BUILD)
    assert "[red]C" in shown
    summary = json.loads(cli("inspect", "c.zarr", "--json"))
    assert [summary[key] for key in ("patients", "events", "slides", "genes")] == [2, 1, 1, 0]
    assert list(summary["left_out"]["slides"].values()) == [["Z"]]
    assert "[red]C" in cli("inspect", "c.zarr")
    assert torch.equal(
        Cohort("c.zarr").patients[0].slides[:].half(), torch.cat([bags["A_1"], bags["A_2"]])
    )
    assert "--overwrite" in cli(*BUILD, code=2)


@pytest.mark.parametrize("step", ["clinical", "slides", "commit"])
def test_a_killed_build_leaves_nothing_that_looks_whole(bags, monkeypatch, step):
    def die(*_):
        raise SystemExit(9)

    with monkeypatch.context() as patch:
        patch.setattr(StoreWriter, step, die)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # A killed process tidies nothing.
        cli(*BUILD, code=9)
    for path in "c.zarr", ".c.zarr.partial":
        cli("inspect", path, code=2)
    assert "patients 2" in cli(*BUILD)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[::-1])]
)
def test_a_damaged_chunk_is_never_read_as_data(store, harm):
    shutil.copytree(store, "copy.zarr")
    harm(Path("copy.zarr/slides/features/c/0/0"))
    with pytest.raises(InputError, match="damaged"):
        [p.slides[:] for p in Cohort("copy.zarr").patients if p.slides is not None]


@pytest.mark.parametrize("disjoint", [None, "site"])
def test_folds_hold_each_patient_out_once(store, disjoint):
    held_out = []
    for fold in range(3):
        data = CohortDataModule(store, fold, folds=3, disjoint=disjoint)
        parts = data.train_patients, data.val_patients, data.test_patients
        assert sorted(p.id for part in parts for p in part) == sorted(data.cohorts[0].ids)
        sites = [{p.covariates["site"] for p in part} for part in parts]
        assert not disjoint or sites[2].isdisjoint(sites[0] | sites[1])
        held_out += [p.id for p in data.test_patients]
    assert sorted(held_out) == sorted(data.cohorts[0].ids)


def test_a_subset_with_capped_follow_up(store):
    whole = Cohort(store)
    cap = float(sorted(whole.time)[60])
    chosen = whole.select(max_time=cap, where=["age>=60"])
    old = (whole.table["age"].replace("", "nan").astype(float) >= 60).to_numpy()
    assert chosen.time.tolist() == whole.time.clip(max=cap)[old].tolist()
    assert chosen.event.tolist() == (whole.event & (whole.time <= cap))[old].tolist()


def swap_with_the_next(chunk):
    other = chunk.parents[1] / "1" / "0"
    first, second = chunk.read_bytes(), other.read_bytes()
    chunk.write_bytes(second)
    other.write_bytes(first)


def shorten(description):
    layout = json.loads(description.read_text())
    layout["shape"][0] -= 1
    description.write_text(json.dumps(layout))


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("slides/features/c/1/0", lambda file: file.write_bytes(b"")),
        ("slides/features/c/1/0", lambda file: file.write_bytes(b"abc")),
        ("slides/features/c/1/0", lambda file: file.write_bytes(bytes(file.stat().st_size))),
        ("slides/features/c/0/0", swap_with_the_next),
        ("reports/text/c/0", lambda file: file.write_bytes(file.read_bytes()[:-9])),
        ("reports/embeddings/zarr.json", shorten),
        ("genes/zarr.json", lambda file: file.write_text("{}")),
        ("zarr.json", lambda file: file.write_text(file.read_text().replace("months", "days"))),
    ],
)
def test_inspect_finds_any_damage(store, name, harm):
    shutil.copytree(store, "copy.zarr")
    harm(Path("copy.zarr", name))
    assert "damaged" in cli("inspect", "copy.zarr", code=2)


def test_build_shows_patients_as_it_read_them(bags):
    Path("g.csv").write_text("gene,B,A\nEGFR,0.5,-2\nTP\x1b53,1,3\n")
    shown = cli(*BUILD, "--genes", "g.csv")
    assert "A 5 days event A_1 (1,500) EGFR = -2 A_2 (3) TP 53 = 3 B 9 days censored" in shown
