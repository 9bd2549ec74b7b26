# Each target sets up and builds what it needs. CMAKE_FLAGS takes options such as -DTW_CUDA=OFF.
# FRAMEWORKS names further packages for the Python tests, such as "torch jax".
BUILD ?= build
FRAMEWORKS ?=
JOBS ?= $(shell nproc)

.PHONY: all demo test bench configure local venv clean

all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

demo: local
	$(BUILD)/bin/demo $(BUILD)/lib/libtilewright.so

test: all venv
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

bench: local
	$(BUILD)/bin/tw bench $(BENCH_FLAGS)

local: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target local

configure:
	@for tool in cmake $(firstword $(CXX)); do command -v $$tool > /dev/null || \
	  { echo "Tilewright needs $$tool. On Debian or Ubuntu: apt-get install cmake g++"; exit 1; }; done
	cmake -S . -B $(BUILD) --log-level=NOTICE $(CMAKE_FLAGS)

venv:
	@{ test -x $(BUILD)/venv/bin/pip || python3 -m venv $(BUILD)/venv; } && \
	  $(BUILD)/venv/bin/pip install --quiet -r tests/python/requirements.txt $(FRAMEWORKS) || \
	  { echo "The Python tests will be skipped: they need Python 3.10 or newer, with venv."; test -z "$(FRAMEWORKS)"; }

clean:
	rm -rf $(BUILD)

# CMake's own makefiles would name each folder that they enter.
MAKEFLAGS += --no-print-directory
