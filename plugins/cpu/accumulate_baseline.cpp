#include "cpu/accumulate.h"

namespace tw::cpu {

template void accumulate<Baseline>(const LinearCall&, const Tile&, const Grids&, Sums&);

}  // namespace tw::cpu
