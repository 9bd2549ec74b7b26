# Each target sets up and builds what it needs. CMAKE_FLAGS takes options such as -DTW_CUDA=OFF.
# FRAMEWORKS names further packages for the Python tests, such as "torch jax".
BUILD ?= build
FRAMEWORKS ?=
JOBS ?= $(shell nproc)
PLUGIN ?= cpu
WEIGHT ?= int4

.PHONY: all demo test quick bench fit-cost-model configure local venv clean

all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

demo: local
	$(BUILD)/bin/demo $(BUILD)/lib/libtilewright.so

test: all venv
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

# Builds one plugin with the kernels of one weight type, in a folder of its own, and runs that type's suite.
quick:
	cmake -S . -B $(BUILD)-quick --log-level=NOTICE -DTW_WEIGHT_TYPES=$(WEIGHT) \
	  $(if $(filter cpu,$(PLUGIN)),-DTW_CUDA=OFF,-DTW_CUDA=ON -DTW_ARCHITECTURES=$(PLUGIN:sm_%=%)) $(CMAKE_FLAGS)
	cmake --build $(BUILD)-quick --parallel $(JOBS) --target tw_plugin_$(PLUGIN) test_conformance
	ctest --test-dir $(BUILD)-quick --output-on-failure --no-tests=error -R '^$(PLUGIN)\.$(WEIGHT)$$'

fit-cost-model: configure venv
	cmake --build $(BUILD) --parallel $(JOBS) --target cost_probe
	$(BUILD)/venv/bin/python tests/timing/fit_cost_model.py $(BUILD)/tests/libcost_probe.so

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
