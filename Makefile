# Each target installs what it needs into .venv. Only make and some Python 3 are assumed.

VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
UV := $(or $(shell command -v uv),$(CURDIR)/.venv-uv/bin/uv)
INSTALL := "$(UV)" pip install --quiet --compile-bytecode
HAVE_UV := $(if $(shell command -v uv),,.venv-uv/bin/uv)
REPLICATIONS ?= 200

# Notebooks must find this environment's kernel.
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint docs examples wheel-check test-lowest bench calibrate sweep
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-package
	"$(PYTHON)" docs/demo.py

test: $(VENV)/.has-test
	"$(PYTHON)" -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.has-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

# Sphinx skips pages that have not changed, and the package under a notebook may have.
docs: $(VENV)/.has-docs
	"$(PYTHON)" -m sphinx --fresh-env --fail-on-warning --keep-going docs docs/_build/html $(ARGS)

examples: $(VENV)/.has-test
	"$(PYTHON)" tests/run_examples.py $(PAGES)

# The README's examples, away from the checkout: from a wheel, then from the last commit.
wheel-check: | $(HAVE_UV)
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	"$(UV)" build --quiet --out-dir "$$folder"; \
	for source in "$$folder"/*.whl "git+file://$(CURDIR)"; do \
		rm -rf "$$folder/venv"; \
		"$(UV)" venv --quiet --no-project "$$folder/venv"; \
		$(INSTALL) --python "$$folder/venv" "$$source"; \
		"$$folder/venv/bin/python" tests/run_examples.py README.md; \
	done

# Every direct dependency at the lowest version that pyproject.toml allows.
test-lowest: | $(HAVE_UV)
	rm -rf .venv-lowest
	"$(UV)" venv --quiet --no-project .venv-lowest
	$(INSTALL) --python .venv-lowest --resolution lowest-direct -r pyproject.toml -e . --group test
	.venv-lowest/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

# make bench CASES="veteran sleep"; ARGS=--list names the cases.
# conda-forge's CmdStan links only with its own environment's compiler.
STAN_ENV := $(if $(CMDSTAN),$(dir $(realpath $(CMDSTAN)/../../conda-meta)),$(CURDIR)/.venv-stan)
WITH_STAN := $(if $(STAN_ENV),micromamba run --prefix "$(STAN_ENV)")
bench: $(VENV)/.has-bench .venv-peers/.has-peers .venv-r/bin/Rscript $(if $(CMDSTAN),,.venv-stan/bin/cmdstan)
	"$(PYTHON)" -m compileall -q ltsurv hierarchical
	$(WITH_STAN) "$(PYTHON)" tests/benchmarks/run.py $(CASES) $(ARGS)

calibrate: $(VENV)/.has-package
	"$(PYTHON)" tests/calibration/run.py --replications $(REPLICATIONS) $(CASES) $(ARGS)
	$(if $(CASES),,$(MAKE) sweep ARGS=)

sweep: $(VENV)/.has-package
	"$(PYTHON)" tests/calibration/yielding.py $(CASES) $(ARGS)

# Run from / so that a version manager does not need the Python that .python-version names.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/pyvenv.cfg: | $(HAVE_UV)
	"$(UV)" venv --quiet --no-project "$(VENV)"

$(VENV)/.has-package: pyproject.toml | $(VENV)/pyvenv.cfg $(HAVE_UV)
	$(INSTALL) --python "$(VENV)" -e .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-package | $(HAVE_UV)
	$(INSTALL) --python "$(VENV)" -e . --group $*
	@touch $@

# lifelines holds pandas below 3, so the peers live apart.
.venv-peers/.has-peers: pyproject.toml | $(HAVE_UV)
	"$(UV)" venv --quiet --no-project --allow-existing .venv-peers
	$(INSTALL) --python .venv-peers --group peers
	@touch $@

.venv-stan/bin/cmdstan:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set CMDSTAN to a CmdStan folder."; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-stan" --channel conda-forge cmdstan

.venv-r/bin/Rscript:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-r" --channel conda-forge \
		r-base=4.5 r-flexsurv r-mstate r-lme4 r-metafor r-metadat r-rstanarm r-jsonlite
