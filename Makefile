PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: setup demo test check test-slow test-cluster test-install

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.9"

setup: $(UV)
	$(UV) sync --frozen --extra export --compile-bytecode --quiet

demo: setup
	$(BIN)/giemsa diagnose --config demo_patients --run_dir runs/demo-patients
	$(BIN)/giemsa fit --config demo --run_dir runs/demo

test: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" --ignore tests/cluster --ignore tests/install

test-slow: setup
	$(BIN)/pytest -n 2 --dist worksteal -m slow --ignore tests/cluster --ignore tests/install

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# torch-xla needs an older torch, so it has an environment of its own.
test-cluster: setup
	UV_PROJECT_ENVIRONMENT=.venv-tpu $(UV) sync --frozen --no-default-groups --extra tpu --compile-bytecode --quiet
	$(BIN)/pytest -n 2 --dist loadfile tests/cluster

test-install: setup
	$(BIN)/pytest -n 2 tests/install
