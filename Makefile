PYTHON ?= $(firstword $(shell command -v python$$(cat .python-version)) python3)
BIN := .venv/bin

# Tests run more threads than there are cores, so idle threads of OpenMP and OpenBLAS must sleep instead of spinning.
export OMP_WAIT_POLICY ?= passive
export OPENBLAS_THREAD_TIMEOUT ?= 4

.PHONY: demo test test-servers test-slurm test-storage test-hosts test-kubernetes test-datumaro lint docs tutorials

demo: .venv/installed
	$(BIN)/consensus-dask demo

# Reordered by their number of tests, the files of few and slow ones would come last, and leave one core idle.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# These start real servers, and need root and the programs that docs/guides/clusters.md lists.
# Each has a network of its own, so they can run beside other tests. Two copies of test-storage can't, since SeaweedFS
# keeps its sockets at fixed paths in /tmp.
test-servers: test-slurm test-storage

test-slurm: .venv/installed-dev
	tests/servers/isolated $(BIN)/pytest tests/servers/test_slurm.py

test-storage: .venv/installed-dev
	tests/servers/isolated $(BIN)/pytest tests/servers/test_storage.py

# Puts the caller, the scheduler and the workers on hosts of their own. It takes too long for CI.
test-hosts: .venv/installed-dev
	tests/servers/isolated $(BIN)/pytest --capture no tests/servers/test_hosts.py

test-kubernetes: .venv/installed-dev
	$(PYTHON) -m venv .venv/operator
	.venv/operator/bin/pip install --quiet dask-kubernetes
	PATH="$$PATH:$(CURDIR)/.venv/operator/bin" tests/servers/isolated $(BIN)/pytest tests/servers -m kubernetes

# Datumaro reads the exported shapes back. It needs older libraries than ours, so it gets its own environment.
test-datumaro: .venv/installed-dev
	$(PYTHON) -m venv .venv/datumaro
	.venv/datumaro/bin/pip install --quiet datumaro
	DATUMARO_PYTHON=$(CURDIR)/.venv/datumaro/bin/python $(BIN)/pytest tests/io -m datumaro

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_site

# Runs the tutorials, and writes their output and pictures into the manual. It needs chromium on the PATH.
tutorials: .venv/installed-dev
	$(BIN)/python docs/tutorials/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch .venv/installed $@
