# make compare [GPU=h100] [SCENARIO=name] [ARGS="more options"] [PYTHON=python3]
# make setup CUDA=12|13    on a login node, installs the builds that the compute nodes' GPUs need
# make test [ARGS="pytest options"] [PYTHON=python3]
# make test-quick    the tests that start no process, and a few that do
# make test-gpu      the tests that need a GPU, one at a time
# make test-slurm    installs Debian's Slurm if it is missing, and tests --slurm against a private one
# make test-builds   checks that what `make` installs has wheels for each Python, processor and CUDA version
# make lint          runs ruff, mypy and import-linter
# make bench [GPU=h100] [ARGS="more options"]    times attnbench against running the same plugins by hand
# make results [SCENARIO="names"] [GPU=h100] [RESULTS=folder] [ARGS="more options"]    renews this GPU's stored runs
# make docs          generates the manual's pages of options and columns
# make figures       draws the docs' figures from results/
# make flash-attn    installs FlashAttention 2 into .venv: the official wheel, or else a build for this GPU
# make flash-attn-3  does the same for FlashAttention 3
#
# With PYTHON=... nothing is installed. Without it, .venv is made from BOOTSTRAP and set up for this machine's device,
# and a backend that cannot share it gets a cached environment. With LATEST=1, any target uses .venv-latest instead,
# which has the newest releases in place of the tested ones.

BOOTSTRAP ?= python3
ifneq ($(filter-out 0 1,$(LATEST)),)
$(error LATEST=$(LATEST): write LATEST=1, or leave it out)
endif
VENV := .venv$(if $(filter 1,$(LATEST)),-latest)
STAMPS := $(addprefix $(VENV)/.,cpu cuda cuda12)
INSTALLED := $(patsubst $(VENV)/.%,%,$(firstword $(wildcard $(STAMPS))))
SOURCE := PYTHONPATH="$(CURDIR)/harness$${PYTHONPATH:+:$$PYTHONPATH}"

ifeq ($(origin PYTHON),command line)
ifeq ($(LATEST),1)
$(error LATEST=1 installs the newest releases, and PYTHON= installs nothing. Choose one)
endif
RUN := $(SOURCE) "$(PYTHON)"
OFFLINE_TESTS := -m "not (downloads or slurm or resolves)"
else
RUN := $(VENV)/bin/python
SETUP := setup
INSTALL := --install
DEV_SETUP := $(VENV)/.dev
SLURM_SETUP := tests/install_slurm.sh
ifeq ($(INSTALLED),cuda12)
export ATTNBENCH_CUDA ?= 12
endif
endif
ifeq ($(origin CUDA),command line)
export ATTNBENCH_CUDA := $(CUDA)
endif

.PHONY: compare bench docs results figures test test-quick test-gpu test-slurm test-builds lint setup flash-attn flash-attn-3

compare: $(SETUP)
	@$(RUN) -m attnbench compare --report $(if $(SCENARIO),"$(SCENARIO)") $(if $(GPU),--gpu "$(GPU)") $(INSTALL) $(ARGS)

bench: $(SETUP)
	@$(RUN) benchmarks/time_to_table.py $(if $(GPU),--gpu "$(GPU)") $(INSTALL) $(ARGS)

# Two of the runs need transformers, which is among the developers' packages.
results: $(DEV_SETUP)
	@$(RUN) tools/renew_results.py --only "$(SCENARIO)" $(if $(RESULTS),--folder "$(RESULTS)") \
		$(if $(GPU),--gpu "$(GPU)") $(INSTALL) $(ARGS)

test: $(DEV_SETUP)
	$(RUN) -m pytest -n 2 --dist worksteal $(OFFLINE_TESTS) $(ARGS)

test-quick: $(DEV_SETUP)
	$(RUN) -m pytest -n 2 --dist worksteal -m "not (slow or gpu or downloads or slurm or resolves)" $(ARGS)

# Only their files are collected, since the others import libraries that a GPU machine may lack.
test-gpu: $(DEV_SETUP)
	$(RUN) -m pytest -m gpu $$(grep -rl --include='test_*.py' 'mark\.gpu' tests) $(ARGS)

test-slurm: $(DEV_SETUP)
	$(SLURM_SETUP)
	$(RUN) -m pytest -m slurm tests/run/test_slurm.py $(ARGS)

test-builds: $(DEV_SETUP)
	$(RUN) -m pytest -m resolves tests/plan/test_builds.py $(ARGS)

lint: $(DEV_SETUP)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(RUN) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()' --no-cache

# The wrong GPU is refused here, before gigabytes are downloaded for it.
setup:
	@"$(BOOTSTRAP)" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("error: attnbench needs Python 3.11 or newer. Name one with BOOTSTRAP=python3.12.")'
	@extra=$$($(SOURCE) "$(BOOTSTRAP)" -m attnbench.runtime.devices $(VENV) --installed=$(INSTALLED) \
		$(if $(GPU),--gpu "$(GPU)") $(ARGS)) && $(MAKE) -s $(VENV)/.$$extra

flash-attn: setup
	@$(VENV)/bin/python tools/install_flash_attn.py 2

flash-attn-3: setup
	@$(VENV)/bin/python tools/install_flash_attn.py 3

$(VENV)/bin/pip:
	"$(BOOTSTRAP)" -m venv $(VENV)

ifeq ($(LATEST),1)
export ATTNBENCH_LATEST := 1
# pip could take an hour to find releases that fit together. uv takes a second, so it looks for newer ones every time.
UV_INSTALL := $(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python
.PHONY: always

$(VENV)/bin/uv: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet uv >&2

$(STAMPS): $(VENV)/.%: always | $(VENV)/bin/uv
	@echo "Installing the newest PyTorch and JAX for $* into $(VENV). The first time takes a few minutes." >&2
	$(UV_INSTALL) --upgrade --editable ".[$*-latest]" >&2 \
		|| { test -e $@ && echo "warning: that failed, so the releases that $(VENV) already has are used" >&2; }
	rm -f $(STAMPS)
	touch $@

$(VENV)/.dev: always | setup
	$(UV_INSTALL) --upgrade-package transformers --editable ".[dev]" || test -e $@
	touch $@
else
$(STAMPS): $(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing attnbench, PyTorch and JAX for $* into $(VENV). This takes a few minutes, once." >&2
	rm -f $(STAMPS)
	$(VENV)/bin/pip install --quiet --editable ".[$*]" >&2
	touch $@

$(VENV)/.dev: pyproject.toml | setup
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@
endif

docs: $(SETUP)
	$(RUN) tools/generate_docs.py

# The docs' figures, from the reference results.
FIGURE = $(RUN) -m attnbench report results/$1.csv --out docs/figures/$(notdir $1).png --figure $2
figures: $(SETUP)
	$(call FIGURE,h200/packed,time)
	$(call FIGURE,h200/training,tflops)
	$(call FIGURE,h100/bias,time)
	$(call FIGURE,h200/serving,leaders)
	$(call FIGURE,h200/linear,time) --where batch=1
	$(call FIGURE,h100/accuracy,accuracy)
	$(call FIGURE,h200/default,tflops) --where dtype=float16 --where head_dim=128
	$(call FIGURE,h100/jax-vs-torch,host)
	$(call FIGURE,h100/cutlass-vs-flash,time)
	$(call FIGURE,h100/flex-eager,time)
	$(call FIGURE,h100/flex-backward,phases)
	$(call FIGURE,h100/prefix-action,host)
	$(call FIGURE,h200/decode,gb-per-s)
	$(call FIGURE,h100/flash-paper,tflops)
