#include "cpu/accumulate.h"

namespace tw::cpu {

#ifdef __x86_64__
template void accumulate<Avx512>(const LinearCall&, const Tile&, const Grids&, Sums&);
#endif

}  // namespace tw::cpu
