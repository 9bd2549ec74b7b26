# Blackwell: RTX 50, RTX PRO, GB10. It keeps to instructions that Hopper has too, so that an H100 can test its PTX.
tw_architecture(
  CODE 120
  INSTRUCTIONS_OF 90
  LENDS_TO sm_100
  SERVES_UP_TO 121
  SHARED_KB 99
  FEATURES kAsyncCopy kWideMma kBf16Mma kWarpReduce kFloat8Conversion kFloat8Mma kMatrixStore kClusters
           kDependentLaunch)
