# Turing: T4, RTX 20.
tw_architecture(
  CODE 75
  SERVES_UP_TO 75
  SHARED_KB 64)
