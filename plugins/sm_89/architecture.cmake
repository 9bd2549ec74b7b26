# Ada: RTX 40, L4, L40.
tw_architecture(
  CODE 89
  SERVES_UP_TO 89
  SHARED_KB 99
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce kFloat8Conversion kFloat8Mma)
