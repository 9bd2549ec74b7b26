# Each target sets up and builds what it needs. CMAKE_FLAGS takes options such as -DTW_CUDA=OFF.
BUILD ?= build
JOBS ?= $(shell nproc)

.PHONY: all demo test bench configure local clean

all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

demo: local
	$(BUILD)/bin/demo $(BUILD)/lib/libtilewright.so

test: all
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

bench: local
	$(BUILD)/bin/tw bench $(BENCH_FLAGS)

local: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target local

configure:
	@cmake/prepare.sh $(BUILD)/packages
	cmake -S . -B $(BUILD) --log-level=NOTICE $(CMAKE_FLAGS)

clean:
	rm -rf $(BUILD)

# CMake's own makefiles would name each folder that they enter.
MAKEFLAGS += --no-print-directory
