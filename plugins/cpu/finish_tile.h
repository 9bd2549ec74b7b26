// The epilogue after a product.
#pragma once

#include "cpu/tile.h"

namespace tw::cpu {

template <typename Isa>
void finish_tile(const Epilogue& epilogue, const Tile& tile, const Sums& sums);

}  // namespace tw::cpu
