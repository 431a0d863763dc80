PYTHON ?= python3
BIN = .venv/bin
FOLDERS = $(patsubst %/py.typed,%,$(wildcard */py.typed))

.PHONY: demo test check install bench

demo: install
	$(BIN)/rollyard train arm-mixed

# Two test processes fill the cores, so idle BLAS threads would only spin.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

# mypy and the import rules see the folders through a link with the package's name.
check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && ln -s "$(CURDIR)" "$$view/rollyard" && \
	cd "$$view" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file rollyard/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(addprefix -p rollyard.,$(FOLDERS)) && \
	PYTHONPATH=. "$(CURDIR)/$(BIN)/lint-imports" --config rollyard/pyproject.toml --no-cache

bench: install
	$(BIN)/python benchmarks/speed.py

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
