#!/bin/sh
# cli.sh TW: the tool's output and exit codes, on the CPU.
set -eu
tw=$1
export TW_PLUGIN=cpu
. "$(dirname "$0")/expect.sh"

expect 0 "cpu.so" env CUDA_VISIBLE_DEVICES= "$tw" info
expect 0 "w4a16_general" "$tw" --help
expect 0 "[23/23]" "$tw" bench --shape 9x100x300,1x100x300 --csv "$scratch/times.csv"
expect 0 "op,case,us" cat "$scratch/times.csv"
expect 0 "w4a16_fused,9x100x300," cat "$scratch/times.csv"
expect 0 "portable" "$tw" bench --op=w4a16 --shape=2x64x128 --kernels 9
expect 0 "[3/3]     transpose" "$tw" bench --shape 33x100
expect 0 "[4/4]     kv_write_split" "$tw" bench --op kv_write_nhd,kv_write_split --shape 5,1030
expect 0 "[2/2]     attention" "$tw" bench --op attention --shape 2x1x70,1x20x33
expect 0 "[4/4]     sample" "$tw" bench --op delta_net,sample --shape 3x1,1x40

expect 0 "[7/7]     fp8_a16" "$tw" bench --op mxfp4,nvfp4,q4_k,q6_k,q8_0,nf4,fp8_a16 --shape 2x70x512
expect 0 "gpt_oss_20b/2" "$tw" bench --op moe_zipf --shape 2
expect 0 "[1/1]     attention_ragged" "$tw" bench --op attention_ragged --only wide_table
expect 2 "moe takes one such as qwen3_30b" "$tw" bench --op moe --only qwen
expect 2 "--only does not apply to dense" "$tw" bench --op dense --only qwen3_30b
expect 1 "a multiple of 256" "$tw" bench --op q4_k --shape 2x70x300
expect 2 "a context of only 3" "$tw" bench --op attention --shape 1x4x3
expect 2 "a command is needed" "$tw"
expect 2 'no op "%s"' "$tw" bench --op %s
expect 2 "expected M, MxN or MxNxK" "$tw" bench --shape 1x2x3x4
expect 2 "no case for transpose" "$tw" bench --op transpose --shape 16
expect 2 '--shape has "0"' "$tw" bench --shape 0x8x8
expect 2 "--csv needs a value" "$tw" bench --csv
expect 2 "needs a GPU" "$tw" bench --op cublas_fp16
expect 1 "cannot write" "$tw" bench --csv "$scratch/missing/times.csv"

# A run that fails leaves the last results whole.
expect 1 "" "$tw" bench --op w4a16 --shape 1048576x1048576x16 --csv "$scratch/times.csv"
expect 0 "w4a16_fused,9x100x300," cat "$scratch/times.csv"
