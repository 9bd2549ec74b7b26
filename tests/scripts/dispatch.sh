#!/bin/sh
# dispatch.sh MOCK_DIR BUILD_DIR: which plugin each GPU gets, under a mock driver and on a copy of the build.
# The mock opens no device, so `tw info` tells its choice and then exits with 1.
set -eu
. "$(dirname "$0")/expect.sh"
mkdir "$scratch/bin"
cp "$2/bin/tw" "$scratch/bin"
cp -R "$2/lib" "$scratch"
plugins=$scratch/lib/tilewright
unset TW_PLUGIN
export LD_LIBRARY_PATH="$1" MOCK_CUDA=13000

info() { MOCK_GPUS="$*" "$scratch/bin/tw" info; }
chosen() { info "$@" | sed -n 's/.*using the plugin .*\/\(.*\)\.so/\1/p' | xargs | sed 's/.*/[&]/'; }

for pair in 75:sm_75 80:sm_80 86:sm_86 87:sm_86 89:sm_89 90:sm_90 100:sm_80 103:sm_80 110:sm_80 120:sm_80; do
  expect 0 "[${pair#*:} cpu]" chosen "${pair%:*}"
done
expect 0 "[sm_90 sm_75 sm_89 sm_80 cpu]" chosen 90 70 75 89 120
expect 1 "(Mock GPU) has compute capability 7.0, but CUDA 13 needs 7.5" info 70
expect 1 "compute capability 7.2, but" info 72
expect 1 "refused sm_90, which has no code for compute capability 12.0" info 120
expect 1 "refused sm_89, which needs a GPU of compute capability 8.9" info 86
expect 1 "driver 580 or newer), but this one supports CUDA 12.8" env MOCK_CUDA=12080 MOCK_GPUS=90 "$scratch/bin/tw" info

export TW_PLUGIN=sm_80
expect 0 "[sm_80 cpu]" chosen 90
expect 1 "sm_80 needs a GPU of compute capability 8.0" info 75
unset TW_PLUGIN

# A plugin that cannot be used gives way to an older one that serves the GPU.
truncate -s 100000 "$plugins/sm_89.so"
expect 1 "refused sm_89, which is truncated" info 89
expect 0 "[sm_86 cpu]" chosen 89
cp "$plugins/sm_80.so" "$plugins/sm_86.so"
expect 1 "refused sm_86, which holds the plugin sm_80 under another name" info 86
rm "$plugins/sm_75.so"
expect 1 "serves cuda:0 (Mock GPU, compute capability 7.5)" info 75
