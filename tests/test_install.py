"""The package as a user gets it: a wheel, in a new environment with no Dedalus and no development tools."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import enfpde

pytestmark = pytest.mark.optimised

ROOT = Path(__file__).parents[1]
HOMES = {"enfpde": "enfpde", "generators": "enfpde/generators", "pipelines": "enfpde/pipelines"}


def run(*command, cwd=ROOT, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | {"XLA_FLAGS": ""} | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in HOMES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    run(sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=folder)
    return next(folder.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    expected = {
        f"{home}/{path.relative_to(ROOT / name).as_posix()}"
        for name, home in HOMES.items()
        for path in (ROOT / name).rglob("[!.]*.*")
        if path.suffix != ".pyc"
    }
    assert {name for name in ZipFile(wheel).namelist() if name.startswith("enfpde/")} == expected
    assert "enfpde/py.typed" in expected


def test_the_readmes_three_commands_run_from_the_wheel(wheel, tmp_path):
    uv, environment = shutil.which("uv") or ROOT / ".tools/bin/uv", tmp_path / "environment"
    only_dependencies = "--locked", "--no-dev", "--no-install-project", "--no-compile-bytecode"
    run(uv, "sync", *only_dependencies, "--python", sys.executable, UV_PROJECT_ENVIRONMENT=str(environment))
    run(uv, "pip", "install", "--no-deps", "--no-config", "--python", environment, wheel)

    lines = re.search(r"enfpde generate shallow-water\n.*\n.*", (ROOT / "README.md").read_text(encoding="utf-8"))[0]
    generated, _, evaluated = (
        run(environment / "bin/enfpde", *words[1:], *["--preset=smoke"] * (words[1] == "generate"), cwd=tmp_path)
        for words in map(shlex.split, lines.splitlines())
    )
    assert "the JAX solver takes its place" in generated.stderr and "height" in evaluated.stdout
    rows = json.loads((tmp_path / "runs/shallow-water-smoke-anchored-axial-s0/report.json").read_text())["results"]
    errors = {row["method"]: row["relative_t_in"] for row in rows if (row["split"], row["observed"]) == ("test", 0.5)}
    assert errors["anchored"] < errors["persistence"]


def test_the_version_is_the_same_everywhere():
    version = enfpde.__version__
    assert run(sys.executable, "-m", "enfpde", "--version").stdout == f"enfpde {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_the_shell_completes_commands_and_flags():
    words = {"_ENFPDE_COMPLETE": "complete_bash", "COMP_WORDS": "enfpde evaluate --sp", "COMP_CWORD": "2"}
    assert run(sys.executable, "-m", "enfpde", **words).stdout == "--sparse\n"
