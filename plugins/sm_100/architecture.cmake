# Blackwell: B200, B300. It keeps to instructions that Hopper has too, so that an H100 can test its PTX.
tw_architecture(
  CODE 100
  INSTRUCTIONS_OF 90
  SERVES_UP_TO 103
  SHARED_KB 227
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce kFloat8Conversion kFloat8Mma kMatrixStore kClusters
           kDependentLaunch
  OPERATIONS_OF sm_120)
