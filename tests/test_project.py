import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]


def modules_after(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_help_imports_nothing_heavy():
    assert not {"jax", "zarr", "matplotlib"} & set(modules_after("from enfpde.cli import main; main(['--help'])"))


def test_generating_and_listing_need_no_jax():
    assert "jax" not in modules_after("import enfpde.stages.generate, enfpde.stages.status")


def test_the_wheel_holds_every_source_file(tmp_path):
    homes = {"enfpde": "enfpde", "generators": "enfpde/generators", "pipelines": "enfpde/pipelines"}
    for name in homes:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{home}/{path.relative_to(tmp_path / name).as_posix()}"
        for name, home in homes.items()
        for path in (tmp_path / name).rglob("*.*")
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name for name in ZipFile(wheel).namelist() if name.startswith("enfpde/")} == expected
