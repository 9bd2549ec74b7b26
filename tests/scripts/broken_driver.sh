#!/bin/sh
# broken_driver.sh MOCK_DIR BUILD_DIR: only a machine without a driver or a GPU is given the CPU by default.
set -eu
. "$(dirname "$0")/expect.sh"
tw=$2/bin/tw
unset TW_PLUGIN
export LD_LIBRARY_PATH="$1" MOCK_CUDA=13000 MOCK_GPUS=90

on_default_device() { env "$@" "$tw" bench --op w4a16 --shape 1x8x32; }

expect 1 "failed in cuInit with error 803: a mock's failure" on_default_device MOCK_INIT=803
expect 1 "failed in cuInit with error 999" on_default_device MOCK_INIT=999
expect 0 "plugin cpu" on_default_device MOCK_INIT=100
expect 0 "plugin cpu" on_default_device MOCK_INIT=34
expect 0 "plugin cpu" on_default_device MOCK_GPUS=
expect 0 "plugin cpu" on_default_device MOCK_INIT=803 TW_PLUGIN=cpu

# `tw info` tells the fault, and still describes the CPU.
expect 1 "error 803" env MOCK_INIT=803 "$tw" info
expect 1 "cpu.so" env MOCK_INIT=803 "$tw" info

head -c 100 /dev/zero > "$scratch/libcuda.so.1"
expect 1 "the NVIDIA driver cannot be loaded" on_default_device LD_LIBRARY_PATH="$scratch"

# A driver that is too old for the GPU plugins matters only if there are any.
if ls "$2"/lib/tilewright/sm_*.so > /dev/null 2>&1; then
  expect 1 "To run on the CPU" on_default_device MOCK_CUDA=11080
else
  expect 0 "plugin cpu" on_default_device MOCK_CUDA=11080
fi
