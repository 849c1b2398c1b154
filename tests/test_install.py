"""The package as users get it. Its dependencies are this environment's, to save their download."""

import json
import subprocess
import zipfile

import pytest
from helpers import ROOT, python

INSTALL = ("-m", "pip", "install", "-q", "--no-deps", "--target")


def test_the_demo_runs_offline_from_a_wheel(tmp_path):
    python("-m", "pip", "wheel", "-q", "--no-deps", "-w", "wheels", ROOT)
    (wheel,) = tmp_path.glob("wheels/*.whl")
    assert "hypersurv/py.typed" in zipfile.ZipFile(wheel).namelist()
    python(*INSTALL, "site", wheel)
    env = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
    assert str(tmp_path) in python("-c", "import hypersurv; print(hypersurv.__file__)", env=env)
    python("site/bin/hypersurv", "demo", env=env, timeout=400)
    assert json.loads((tmp_path / "hypersurv-demo/metrics.json").read_text())["c_index"] > 0.65
    assert (tmp_path / "hypersurv-demo/report.html").read_text().count("<figure") >= 5


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_every_file(tmp_path):
    python(*INSTALL, "site", f"git+{ROOT.as_uri()}")
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD:src"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    assert files and not [name for name in files if not (tmp_path / "site" / name).is_file()]
