import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules_after(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_help_imports_nothing_heavy():
    assert not {"jax", "zarr", "matplotlib"} & set(modules_after("from enfpde.cli import main; main(['--help'])"))


def test_generating_and_listing_need_no_jax():
    assert "jax" not in modules_after("import enfpde.stages.generate, enfpde.stages.status")


def test_the_results_page_is_what_the_kept_results_give():
    page = runpy.run_path(ROOT / "benchmarks/results_page.py")["page"]
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == page(), "Run `make results`."
