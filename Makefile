# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# Requirements installed first, to choose a build: make run PINS="torch==2.13.0"
PINS ?=
# Your own build of onnxruntime, as a requirement or a wheel. It replaces the default, which would overwrite it.
ONNXRUNTIME ?=
PROVIDER ?= cpu
REPORTS ?= reports
BASELINE ?= baseline/report.json
FUZZ_SECONDS ?= 300
# For `survey`: a runtime, a provider or an exporter that is an extra.
EXTRA ?= openvino
ARGS ?=

BIN := $(VENV)/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
CONFORMANCE := "$(BIN)/python" -m conformance
OWN_BUILD := $(if $(ONNXRUNTIME),"$(BIN)/python" -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu \
	&& $(PIP) --force-reinstall --no-deps "$(ONNXRUNTIME)")

# onnx2tf pins its dependencies, and needs PYTHON to be 3.12.
ONNX2TF := $(VENV)/onnx2tf
SURVEY_keras := --runtime onnxruntime --export keras
SURVEY_webgpu := --provider webgpu --export node

.PHONY: run test lint goldens-check nightly newest survey page lowest

run: $(VENV)/.installed
	$(OWN_BUILD)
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
	$(OWN_BUILD)

# Other runtimes have faults, so a run that finds some (status 1) has done its job.
survey: $(VENV)/.installed
	$(if $(filter onnxruntime-web,$(EXTRA)),npm install --silent --prefix "$(VENV)" onnxruntime-web@latest)
	$(if $(filter litert,$(EXTRA)),$(PYTHON) -m venv "$(ONNX2TF)" && "$(ONNX2TF)/bin/pip" install --quiet --upgrade onnx2tf)
	$(if $(filter onnxruntime-web onnx-reference,$(EXTRA)),,$(PIP) --upgrade --editable ".[$(EXTRA)]" $(PINS))
	mkdir -p "$(REPORTS)"
	NODE_PATH="$(abspath $(VENV))/node_modules" CONFORMANCE_ONNX2TF="$(abspath $(ONNX2TF))/bin/onnx2tf" $(CONFORMANCE) run \
		$(or $(SURVEY_$(EXTRA)),--runtime $(EXTRA) --export node) \
		$(if $(filter iree emx litert ncnn,$(EXTRA)),--quick) \
		--json "$(REPORTS)/report.json" --reproducers "$(REPORTS)/reproducers" $(ARGS) || [ $$? = 1 ]

# One page from every report under $(REPORTS).
page: $(VENV)/.installed
	find "$(REPORTS)" -name report.json -print0 | sort -z | xargs -0 sh -c \
		'$(CONFORMANCE) report "$$@" --html "$(REPORTS)/index.html" --markdown "$(REPORTS)/index.md" || [ $$? = 1 ]' sh

# The tests, with each dependency at the lowest release that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv "$(VENV)-lowest"
	$(PYTHON) scripts/lowest.py > "$(VENV)-lowest/lowest.txt"
	"$(VENV)-lowest/bin/python" -m pip install --quiet --constraint "$(VENV)-lowest/lowest.txt" --editable ".[test]"
	"$(VENV)-lowest/bin/python" -m pytest -n auto --dist worksteal $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable . $(PINS)
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[dev]" $(PINS)
	touch "$@" "$(VENV)/.installed"
