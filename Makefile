# uv makes the environment. Where it is missing, a private copy goes into .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
EXTRAS ?= dedalus
BIN := .venv/bin
DEBIAN_PACKAGES := libfftw3-dev libfftw3-mpi-dev libopenmpi-dev openmpi-bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

EXPERIMENTS := heat-plane latent-space navier-stokes long-rollout heat-sphere shallow-water convection cfdbench cavity cost
PRESET ?= quick
WORKDIR ?= .

.PHONY: demo reproduce $(EXPERIMENTS) results test test-gpu gpu-check test-recipes soak bench lint install environment system-packages browser

demo: environment
	$(BIN)/enfpde demo

# SEEDS="0 1 2" replaces each experiment's own seeds. CFDBENCH names the folder of that benchmark's data.
reproduce $(EXPERIMENTS): environment
	$(BIN)/enfpde reproduce $(filter-out reproduce,$@) --preset $(PRESET) $(addprefix --seed=,$(SEEDS)) \
		--workdir "$(WORKDIR)" $(if $(CFDBENCH),--cfdbench "$(CFDBENCH)")

# Keeps the quick results of WORKDIR, and writes docs/results.md from all that are kept.
results: environment
	$(BIN)/python benchmarks/results_page.py "$(WORKDIR)"

test: environment
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

test-gpu: environment
	$(BIN)/pytest -m gpu

gpu-check: test-gpu
	$(BIN)/python benchmarks/speed gpu

test-recipes: environment
	$(BIN)/pytest -m recipes

soak: environment
	$(BIN)/pytest -m soak

# Outside the lock, so that a build of PyTorch that is there already stays.
bench: environment
	$(UV) pip install --group bench
	UV=$(abspath $(UV)) $(BIN)/python benchmarks/speed $(PARTS)

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: $(UV) system-packages
	$(UV) sync --locked $(addprefix --extra ,$(EXTRAS))
	$(BIN)/enfpde doctor

# All but the extras, which stay if they are there.
environment: $(UV)
	$(UV) sync --locked --inexact

# Dedalus compiles against MPI and FFTW.
system-packages:
ifneq ($(filter dedalus,$(EXTRAS)),)
ifneq ($(shell command -v apt-get),)
	dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1 || { $(SUDO) apt-get update && $(SUDO) apt-get install -y $(DEBIAN_PACKAGES); }
else
	@command -v mpicc >/dev/null || { echo "Dedalus needs MPI and FFTW: see docs/install.md." >&2; exit 1; }
endif
endif

# The tests of the report's page open it in Chromium.
browser:
	command -v chromium >/dev/null || { $(SUDO) apt-get update && $(SUDO) apt-get install -y --no-install-recommends chromium; }

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
