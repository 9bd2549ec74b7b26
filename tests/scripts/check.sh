#!/bin/sh
# check.sh TW MOCK_FAULT WEIGHT_TYPE...: `tw check` has a sample of everything, and finds a fault. It runs on the CPU.
set -eu
tw=$1 mock=$2
shift 2
header=$(dirname "$0")/../../include/tilewright/tilewright.h
. "$(dirname "$0")/expect.sh"

expect 0 " passed, 0 failed, 0 skipped" "$tw" check --device cpu
report=$scratch/report
cp "$scratch/output" "$report"
has_sample() { grep -qE "$1" "$report" || { echo "src/cli/check has no sample for $2"; exit 1; }; }

operations=$(sed -n 's/^tw_status tw_\([a-z0-9_]*\)_run(.*/\1/p' "$header")
modes=$(sed -n '/DEFAULT/!s/^  TW_COMPUTE_\([A-Z0-9_]*\) = .*/\1/p' "$header" | tr '[:upper:]' '[:lower:]')
for operation in ${operations:?}; do has_sample "^$operation " "tw_${operation}_run"; done
for mode in ${modes:?}; do has_sample "^linear +[a-z0-9_]+ $mode " "the compute mode $mode"; done
for type in "${@:?}"; do
  for operation in linear linear_backward grouped_linear gather; do has_sample "^$operation +$type " "$operation with $type"; done
done

spoilt() { MOCK_FAULT=$1 LD_PRELOAD=$mock "$tw" check --device=cpu gate argmax; }
expect 0 "2 passed, 0 failed" spoilt none
expect 1 "1 passed, 1 failed" spoilt element
expect 1 "inf      8.0e-03  FAILED  gate" spoilt idle
expect 1 "FAILED from a graph" spoilt overlap
expect 1 "FAILED  gate TW_ERROR_UNSUPPORTED: cannot read .../cpu.so: K/128" spoilt refusal

expect 1 "nothing was checked" env -u TW_PLUGIN CUDA_VISIBLE_DEVICES= "$tw" check
expect 1 "there is no device cuda:99" "$tw" check --device cuda:99
expect 2 "expected cpu, or a GPU" "$tw" check --device cuda:0x
expect 2 "--device needs a value" "$tw" check --device
expect 2 'no option or operation "linaer"' "$tw" check linaer
