PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo demo-directml rehearse rehearse-linux test lint bench pins

demo: $(READY)
	$(BIN)/packager build --release 0.5.1 --sample

demo-directml: $(READY)
	$(BIN)/packager build --release examples/directml --sample --out wheelhouse/directml

rehearse: demo
	$(BIN)/packager verify wheelhouse/0.5.1+sample/hipep_0.5.1+sample_windows_python.zip --wine

rehearse-linux: $(READY)
	$(BIN)/packager build --release 0.5.1-linux --sample --out wheelhouse/linux \
		--python "$$($(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
	$(BIN)/packager verify wheelhouse/linux/hipep_0.5.1+sample_linux_python.zip

# Tests that need Wine skip without it. ALL=1 adds the slow ones and fails on any skip.
test: $(READY)
	$(PYTEST) $(if $(ALL),--fail-on-skip,-m "not slow")

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

pins: $(READY)
	CUSTOM_COMPILE_COMMAND="make pins" $(BIN)/pip-compile --quiet --upgrade --extra dev --strip-extras \
		--no-allow-unsafe --unsafe-package hipep-packager --no-emit-options --no-annotate --output-file constraints.txt pyproject.toml

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "packager needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q packager
	touch $@
