#!/bin/sh
# dispatch.sh MOCK_DIR BUILD_DIR CUDA_MAJOR CUDA_MINOR ARCHITECTURE...: which of those plugins each GPU gets, under a
# mock driver and on a copy of the build. The mock opens no device, so `tw info` tells its choice and then exits with 1.
set -eu
. "$(dirname "$0")/expect.sh"
plugins=$scratch/lib/tilewright
mkdir -p "$scratch/bin" "$plugins"
cp "$2/bin/tw" "$scratch/bin"
cp -P "$2"/lib/libtilewright.* "$scratch/lib"
cp "$2/lib/tilewright/cpu.so" "$plugins"
unset TW_PLUGIN
build=$2 major=$3 minor=$4
toolkit=$((1000 * major + 10 * minor))
export LD_LIBRARY_PATH="$1" MOCK_CUDA=$toolkit
shift 4
for architecture; do cp "$build/lib/tilewright/sm_$architecture.so" "$plugins"; done

info() { MOCK_GPUS="$*" "$scratch/bin/tw" info; }
chosen() { info "$@" | sed -n 's/.*using the plugin .*\/\(.*\)\.so/\1/p' | xargs | sed 's/.*/[&]/'; }
has() { [ -e "$plugins/sm_$1.so" ]; }

# Each GPU, and the plugins that serve it, the best first.
for row in 75:75 80:80 86:86,80 87:80 89:89,86,80 90:90,80 100:100,80 103:100,80 110:80 120:120,80 121:120,80; do
  for architecture in $(echo "${row#*:}" | tr , ' '); do
    has "$architecture" || continue
    # A build for tests lets the other plugins serve Hopper too.
    if [ "${row%:*}" != 90 ] || has 90; then expect 0 "[sm_$architecture cpu]" chosen "${row%:*}"; fi
    break
  done
done

# A plugin that the rows above do not know would go untested.
for architecture; do
  case $architecture in 75 | 80 | 86 | 89 | 90 | 100 | 120) ;; *) echo "add sm_$architecture to this test" && exit 1 ;; esac
  [ "$architecture" = 75 ] || expect 1 "refused sm_$architecture, which needs a GPU of compute capability" info 75
  [ "$architecture" -le 80 ] || expect 1 "refused sm_$architecture, which has no code for compute capability 13.0" info 130
done

expect 0 "[$(printf 'sm_%s ' "$@")cpu]" chosen 70 "$@"
expect 1 "(Mock GPU) has compute capability 7.0, but Tilewright needs 7.5" info 70
expect 1 "compute capability 7.2, but" info 72
if has 86; then expect 1 "refused sm_86, which has no PTX" info 87; fi

# Machine code takes any driver of the Toolkit's major version, and PTX none that is older than the Toolkit.
MOCK_CUDA=$((1000 * major))
expect 0 "[$(printf 'sm_%s ' "$@")cpu]" chosen "$@"
MOCK_CUDA=11080
expect 1 "which needs a driver for CUDA $major.0 (driver 5" info "$1"
expect 1 "or newer), but this one supports CUDA 11.8" info "$1"
if has 80; then
  MOCK_CUDA=$((toolkit - 10))
  for gpu in 87 110; do
    expect 0 "[cpu]" chosen $gpu
    expect 1 "sm_80, which serves this GPU through PTX, and so needs a driver for CUDA $major.$minor" info $gpu
  done
fi
MOCK_CUDA=$toolkit

if has 80; then
  export TW_PLUGIN=sm_80
  expect 0 "[sm_80 cpu]" chosen 90
  expect 1 "sm_80 needs a GPU of compute capability 8.0" info 75
  unset TW_PLUGIN
fi

# A build for tests lets Hopper run Blackwell's plugins, but no older GPU, and only when they are forced.
if has 120; then
  expect 1 "refused sm_120, which needs a GPU of compute capability 12.0" info 90
  export TW_PLUGIN=sm_120
  expect 1 "sm_120 needs a GPU of compute capability 12.0" info 89
  unset TW_PLUGIN
fi

# A plugin that cannot be used gives way to an older one that serves the GPU. They are spoilt from the newest down.
for architecture in $(printf '%s\n' "$@" | sort -nr); do
  plugin=$plugins/sm_$architecture.so
  truncate -s 100000 "$plugin"
  expect 1 "refused sm_$architecture, which is truncated" info "$architecture"
  if [ "$architecture" = 89 ] && has 86; then expect 0 "[sm_86 cpu]" chosen 89; fi
  cp "$plugins/cpu.so" "$plugin"
  expect 1 "refused sm_$architecture, which holds the plugin cpu under another name" info "$architecture"
  rm "$plugin"
done
expect 1 "serves cuda:0 (Mock GPU, compute capability 7.5)" info 75
