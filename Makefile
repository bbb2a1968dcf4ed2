# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# Requirements installed first, to choose a build: make run PINS="torch==2.13.0"
PINS ?=
PROVIDER ?= cpu
REPORTS ?= reports
BASELINE ?= baseline/report.json
FUZZ_SECONDS ?= 300
ARGS ?=

BIN := $(VENV)/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
CONFORMANCE := "$(BIN)/python" -m conformance

.PHONY: run test lint goldens-check nightly newest

run: $(VENV)/.installed
	$(CONFORMANCE) run --provider $(PROVIDER) $(ARGS)

test: $(VENV)/.installed-dev
	"$(BIN)/python" -m pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

goldens-check: $(VENV)/.installed
	$(CONFORMANCE) regenerate-golden --check

# The fuzzer runs even when the suite fails, and either one fails the target.
nightly: newest
	mkdir -p "$(REPORTS)"
	status=0; \
	$(CONFORMANCE) run --provider $(PROVIDER) $(if $(wildcard $(BASELINE)),--baseline "$(BASELINE)") \
		--json "$(REPORTS)/report.json" --junit "$(REPORTS)/junit.xml" --markdown "$(REPORTS)/summary.md" \
		--html "$(REPORTS)/report.html" --reproducers "$(REPORTS)/reproducers" $(ARGS) || status=$$?; \
	$(CONFORMANCE) fuzz --provider $(PROVIDER) --seconds $(FUZZ_SECONDS) --seed "$$(date -u +%Y%m%d)" \
		--save "$(REPORTS)/fuzz.toml" || status=$$?; \
	exit $$status

newest: $(VENV)/.installed
	$(PIP) --upgrade --upgrade-strategy eager --editable . $(PINS)

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable . $(PINS)
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[dev]" $(PINS)
	touch "$@" "$(VENV)/.installed"
