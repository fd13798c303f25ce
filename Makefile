# Each target does its own set-up: system packages, then Python packages in .venv, then the build.
#   make test PYTHON=/path/to/python    uses that environment as it is, and installs nothing into it
PYTHON = .venv/bin/python
BUILD = build
PREFIX = /usr/local
JOBS = $(shell nproc)

RUN_PYTHON = PYTHONPATH="$(abspath $(BUILD))/python" "$(PYTHON)"
USE_PYTHON = -DPython_EXECUTABLE="$$("$(PYTHON)" -c 'import sys; print(sys.executable)')"
C_FILES = $(shell find $(wildcard include src adapters python tests examples bench) -name '*.[ch]')
needs = $(if $(filter .venv/bin/python,$(PYTHON)),.venv/has-$(1))

MAKEFLAGS += --no-print-directory
.PHONY: build deps demo test lint bench gpu install wheel
.NOTPARALLEL:

build: deps $(call needs,build)
	cmake -B $(BUILD) --log-level=WARNING $(USE_PYTHON)
	cmake --build $(BUILD) -j $(JOBS)

deps:
	@tools/install-system-packages build $(if $(call needs,build),python)

demo: build $(call needs,demo)
	$(RUN_PYTHON) examples/capsule_digits.py

# The workers share the cores, so a thread that waits must sleep.
test: build $(call needs,test)
	@tools/install-system-packages opencl
	ctest --test-dir $(BUILD) --output-on-failure -j $(JOBS)
	OMP_WAIT_POLICY=passive $(RUN_PYTHON) -m pytest -q -n $(JOBS) --dist worksteal

lint: build $(call needs,lint)
	@tools/install-system-packages lint
	@clang-format --dry-run -Werror $(C_FILES)
	"$(PYTHON)" tools/check_folder_order.py
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy
	find src -name '*.c' | xargs -P $(JOBS) -n 4 clang-tidy -p $(BUILD) --quiet

bench: build $(call needs,bench)
	$(RUN_PYTHON) bench/run.py

# Checks and times everything on an NVIDIA GPU, and builds nothing. The Python needs Einloom's wheel, PyTorch for CUDA,
# torchvision, pytest, pytest-xdist and hypothesis. On a Hopper GPU, add GPU_TARGET=cuda_sm90.
GPU_TARGET = cuda
GPU_PYTHON = "$(if $(call needs,test),python3,$(PYTHON))"
GPU_TESTS = $(GPU_PYTHON) -m pytest -q -n $(JOBS) --on $(GPU_TARGET)
gpu:
	$(GPU_TESTS) tests/gpu/test_gpu_*.py tests/language tests/library/test_operators.py
	compute-sanitizer --error-exitcode 1 $(GPU_TESTS) $(foreach kind,products sweeps loops,tests/gpu/test_gpu_$(kind).py)
	$(GPU_PYTHON) bench/gpu.py products operators modern --targets $(GPU_TARGET)
	$(GPU_PYTHON) bench/cores.py

# The C library, its headers and the command. For the Python package, use `pip install .`
# Python is needed only to find ONNX's schema.
install: deps $(call needs,build)
	cmake -B $(BUILD)-install --log-level=WARNING $(USE_PYTHON) -DEINLOOM_PYTHON=OFF -DEINLOOM_TESTS=OFF \
	    -DCMAKE_INSTALL_PREFIX="$(PREFIX)"
	cmake --build $(BUILD)-install -j $(JOBS)
	cmake --install $(BUILD)-install

# A manylinux wheel in dist/. It needs micromamba, and takes its compiler and its Python from conda-forge.
wheel: deps
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build-wheel $(BUILD)-wheel

.venv/bin/pip: | deps
	python3 -m venv .venv

.venv/has-%: tools/requirements/%.txt | .venv/bin/pip
	.venv/bin/pip install --disable-pip-version-check --quiet -r $<
	@touch $@
