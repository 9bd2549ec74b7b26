# Ampere: A100, A30. Its PTX also serves Orin, and every GPU that is newer than the other plugins.
tw_architecture(
  CODE 80
  WITH_PTX
  SERVES_UP_TO 999
  SHARED_KB 163
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce)
