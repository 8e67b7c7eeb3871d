# Each target sets up .venv first, on the Python in .python-version. scripts/create-venv finds or installs that
# interpreter; to name one, run `make PYTHON=/path/to/python3.14 ...`.
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL) -c constraints.txt -e
# onnxruntime has no build for the latest Python, so that version has its own environment, without the `local` extra.
LATEST_PYTHON := 3.15
LATEST_VENV := .venvs/$(LATEST_PYTHON)
CORE_TESTS ?= tests/core tests/conversations tests/flows tests/files tests/models tests/service \
	tests/simulation/test_scenarios.py tests/test_deferred_annotations.py tests/test_process_exit.py \
	--ignore tests/models/test_local.py --ignore tests/models/test_embedding.py \
	--ignore tests/conversations/test_safety_sequences.py
BENCH ?= $(patsubst benchmarks/%.py,%,$(subst /__main__,,$(wildcard benchmarks/[a-z]*.py benchmarks/*/__main__.py)))

.PHONY: FORCE chromium demo record test test-latest-python test-integration test-cluster test-service lint bench schemas constraints

demo: .venv/demo.stamp  ## Run a shop scenario on the embedded model. The first run downloads it.
	$(BIN)/multiagent run scenarios/shop/refund-and-delivery.yaml --model local
	@echo "Now talk to the team: $(BIN)/multiagent chat scenarios/shop/team.yaml"

test: .venv/dev.stamp
	$(BIN)/pytest -q -n auto

test-latest-python: $(LATEST_VENV)/test.stamp  ## The core's tests on the latest Python. Others: CORE_TESTS=tests/cli
	$(LATEST_VENV)/bin/pytest -q -n auto $(CORE_TESTS)

test-service: .venv/dev.stamp .venv/schemathesis/bin/schemathesis chromium  ## The HTTP service, fuzzed, in a browser and under load.
	$(BIN)/pytest -q -m 'integration or not integration' tests/service tests/console
	$(BIN)/python -m benchmarks.soak --short

test-integration: .venv/dev.stamp .venv/schemathesis/bin/schemathesis chromium  ## Needs llama-server, postgres and temporal on PATH.
	$(BIN)/pytest -q -m integration

test-cluster: .venv/dev.stamp  ## Install Postgres and Temporal if they are missing; run the cluster's tests and trial.
	servers=$$(scripts/install-servers) && export PATH="$$PATH:$$servers" && \
		$(BIN)/pytest -q -m '' tests/cluster && $(BIN)/python -m benchmarks.cluster $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp  ## Every benchmark, or one: make bench BENCH=NAME ARGS=--short
	@status=0; for name in $(BENCH); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name $(ARGS) || status=1; done; \
		exit $$status

record: .venv/demo.stamp  ## Record the shipped scenarios again on the embedded model, or some: make record ONLY=PATH
	$(BIN)/multiagent run $(or $(ONLY),scenarios/shop scenarios/hotel) --record --model local

schemas: .venv/dev.stamp  ## Write protocols/*.schema.json again.
	$(BIN)/python protocols/generate.py
	$(BIN)/python -m multiagent.service.openapi > protocols/openapi.json

constraints:  ## Pin any new dependency. Needs uv.
	uv pip compile pyproject.toml --all-extras --universal --python-version $$(cat .python-version) --no-annotate --quiet \
		--custom-compile-command "make constraints" -o constraints.txt

chromium:  ## For the console's tests. Elsewhere than Debian, put chromium or google-chrome on PATH yourself.
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		$$([ $$(id -u) = 0 ] || echo sudo) sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium'

# These run every time, and change pyvenv.cfg only when they replace the environment.
.venv/pyvenv.cfg: FORCE
	@scripts/create-venv .venv

$(LATEST_VENV)/pyvenv.cfg: FORCE
	@scripts/create-venv $(LATEST_VENV) $(LATEST_PYTHON)

# Separate, because it pins an older jsonschema-rs than this package needs.
.venv/schemathesis/bin/schemathesis: .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear .venv/schemathesis
	.venv/schemathesis/bin/python $(PIP_INSTALL) schemathesis==4.32.5

.venv/demo.stamp: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[local]'
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[local,mcp,server,cluster,dev]'
	@touch $@ .venv/demo.stamp

$(LATEST_VENV)/test.stamp: pyproject.toml constraints.txt $(LATEST_VENV)/pyvenv.cfg
	$(LATEST_VENV)/bin/python $(PIP_INSTALL) --no-compile -c constraints.txt -e '.[mcp,server,test]'
	@touch $@
