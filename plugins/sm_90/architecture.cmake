# Hopper: H100, H200.
tw_architecture(
  CODE 90a
  SERVES_UP_TO 90
  SHARED_KB 227
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce kFloat8Conversion kFloat8Mma kMatrixStore kClusters
           kDependentLaunch kWgmma)
