"""The package as users get it. Its dependencies are this environment's, to save their download."""

import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from helpers import ROOT, python

INSTALL = ("-m", "pip", "install", "-q", "--no-deps", "--target")


def imported_packages():
    for path in ROOT.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_a_dependency():
    def plain(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        x for name, own in project["optional-dependencies"].items() if name != "dev" for x in own
    ]
    declared = set(map(plain, [*project["dependencies"], *extras]))
    owners = packages_distributions()
    imported = set(imported_packages()) - set(sys.stdlib_module_names)
    assert not [x for x in imported if declared.isdisjoint(map(plain, owners.get(x, [x])))]


@pytest.mark.slow
def test_the_demo_runs_offline_from_a_wheel(tmp_path):
    python("-m", "pip", "wheel", "-q", "--no-deps", "-w", "wheels", ROOT)
    (wheel,) = tmp_path.glob("wheels/*.whl")
    assert "hypersurv/py.typed" in zipfile.ZipFile(wheel).namelist()
    python(*INSTALL, "site", wheel)
    env = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
    assert str(tmp_path) in python("-c", "import hypersurv; print(hypersurv.__file__)", env=env)
    python("site/bin/hypersurv", "demo", env=env, timeout=400)
    found = json.loads((tmp_path / "hypersurv-demo/metrics.json").read_text())
    assert found["c_index"] > max(x["c_index"] for x in found["baselines"].values()) + 0.05
    assert (tmp_path / "hypersurv-demo/report.html").read_text().count("<figure") >= 5


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_every_file(tmp_path):
    python(*INSTALL, "site", f"git+{ROOT.as_uri()}")
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD:src"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).split()
    assert files and not [name for name in files if not (tmp_path / "site" / name).is_file()]
