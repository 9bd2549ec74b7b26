# Ampere: RTX 30, A10, A40.
tw_architecture(
  CODE 86
  SERVES_UP_TO 89
  SHARED_KB 99
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce
  OPERATIONS_OF sm_80)
