PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export ORT_DISABLE_TELEMETRY := 1

# Most installed modules are never imported, so Python compiles the others on first use and keeps them.
COMPILE := --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint reference install gpu-check

# Pass further options as ARGS, such as `make demo ARGS="--port 8001"`.
demo: $(VENV)/has-train
	@$(BIN)/viewfuse demo $(ARGS)

# glibc keeps freed memory for reuse. In a virtual machine, asking for it again is slow.
test: export MALLOC_MMAP_THRESHOLD_ := 2000000000
test: export MALLOC_TRIM_THRESHOLD_ := 4000000000
test: $(VENV)/has-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

# Some of every package. Keep it under two minutes on two cores.
QUICK := $(addprefix tests/, models service/v1 service/v2 service/telemetry \
	evaluation training/fusion training/experts/gp/closed_form cli/test_predict_command.py \
	deploy/test_deploy_files.py docs/test_pages.py test_layout.py) \
	--ignore=tests/models/scoring --ignore-glob='*end_to_end*' --ignore-glob='*one_way_in*'

test-quick:
	@$(MAKE) --no-print-directory test ARGS="$(QUICK) $(ARGS)"

reference: $(VENV)/has-train
	$(BIN)/python docs/make_reference.py

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: COMPILE := --compile
install: $(VENV)/has-train

# The tests would skip with no GPU, so its absence is an error here. DATA is any labelled data.
gpu-check: DATA ?= artifacts/digits.npz
gpu-check:
	@nvidia-smi --list-gpus || { echo "error: gpu-check needs an NVIDIA GPU and its driver" >&2; exit 2; }
	@command -v wrk > /dev/null || { echo "error: gpu-check needs wrk" >&2; exit 2; }
	@$(MAKE) --no-print-directory $(VENV)/has-dev,gpu
	@$(BIN)/python -c "import torch; torch.ones(1).cuda()"
	$(BIN)/pytest -m gpu
	test -e $(DATA) || $(BIN)/viewfuse demo --no-serve
	$(BIN)/python -m benchmarks.servers $(DATA) --parts gpu --write

$(VENV)/has-%: pyproject.toml constraints.txt
	@echo "Installing viewfuse[$*] into $(VENV). The first time, torch is a large download." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install $(COMPILE) --disable-pip-version-check --constraint constraints.txt --editable '.[$*]' >&2
	@touch $@
