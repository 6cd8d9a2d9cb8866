# Needs only Python 3.11 or later. What it installs goes into .venv and .tools.

PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --python .venv --constraints constraints.txt --compile-bytecode
# Without bytecode, every start of the command takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test coverage lint tools constraints

# Label the sample tickets with the embedded model. Edit demo/job.yaml and run it again.
demo: .venv/has-local
	@test -e demo/job.yaml || $(BIN)/rowcall init demo
	$(BIN)/rowcall run demo/job.yaml

# Most tests wait more than they work, so they run side by side. Real models need the cores alone.
# Files keep their order, or those with a few slow tests would start last and end alone.
test: tools
	$(BIN)/pytest -m "not real_model" --numprocesses 4 --dist loadfile --no-loadscope-reorder
	$(BIN)/pytest -m real_model

# The lines that no test runs. A process that a test kills records nothing.
coverage: tools
	-$(BIN)/coverage run -m pytest -m "not real_model" --numprocesses 2 --dist loadfile
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report --show-missing --skip-covered

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Write the manual's reference pages from the code.
docs: .venv/has-dev
	$(BIN)/python -m docgen

# The real servers that the tests run, a tiny chat model for them to serve, and a browser.
tools: .venv/has-dev .tools/has-programs .tools/has-model .tools/has-browser

# Pin what pyproject.toml asks for. Existing pins stay, unless ARGS=--upgrade.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make constraints" -o constraints.txt $(ARGS)

$(UV):
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/has-local: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable ".[local]"
	@touch $@

.venv/has-dev: .venv/has-local
	$(INSTALL) --editable ".[all,dev]"
	@touch $@

.tools/has-programs: testbed/programs.py | .venv/has-dev
	$(BIN)/python -m testbed.programs
	@touch $@

.tools/has-model: tests/support/model_servers.py .tools/has-programs
	$(BIN)/python -m tests.support.model_servers
	@touch $@

# One that is there already; else Debian's, for root, as in CI; else Playwright's own.
.tools/has-browser: | .tools/has-programs
	command -v chromium || command -v google-chrome || \
		{ test "$$(id -u)" = 0 && apt-get update -qq && \
			apt-get install -y -qq --no-install-recommends chromium; } || \
		$(BIN)/playwright install chromium --only-shell
	@touch $@
