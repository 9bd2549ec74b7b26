#include "cuda/runtime/tiled_matrix.h"

#include "cuda/runtime/driver.h"

namespace tw::gpu {

CUtensorMap encode_map(void* data, const MapDimensions& dimensions) {
  cuuint64_t extents[kMapRank];
  cuuint64_t strides[kMapRank];
  cuuint32_t box[kMapRank];
  for (int i = 0; i < kMapRank; ++i) {
    extents[i] = dimensions[i].extent;
    strides[i] = dimensions[i].bytes;
    box[i] = dimensions[i].box;
  }
  const cuuint32_t element_strides[kMapRank] = {1, 1, 1, 1};
  // The driver wants it aligned. A plain local would be the caller's temporary, which GCC 12 does not always align.
  CUtensorMap maps[1];
  check(driver().cuTensorMapEncodeTiled(maps, CU_TENSOR_MAP_DATA_TYPE_UINT16, kMapRank, data, extents, strides + 1, box,
                                        element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return maps[0];
}

bool suits_tma(const Matrix& matrix, int rows, int columns) {
  constexpr int64_t kStrideLimit = int64_t{1} << 39;
  return matrix.vectorizable && matrix.batch_bytes >= 0 && matrix.batch_bytes < kStrideLimit &&
         (rows == 1 || (matrix.row_stride >= columns && matrix.row_stride < kStrideLimit / rows));
}

MapShape TiledMatrix::shape() const {
  const Fold unless_halves = tiles > 1 ? Fold::kPanels : Fold::kNone;
  return {in_halves ? Fold::kHalves : unless_halves, matrix.batch_bytes != 0};
}

CUtensorMap TiledMatrix::map() const {
  constexpr int64_t kTileBytes = int64_t{kTmaTileColumns} * 2;
  const auto [fold, batched] = shape();
  const int64_t row_bytes = 2 * (rows == 1 ? round_up(columns, 8) : matrix.row_stride);
  const int width = fold == Fold::kPanels ? kTmaTileColumns : columns;
  MapDimensions dimensions = {{{width, kTmaTileColumns, 2},
                               {rows, tile_rows, row_bytes},
                               {columns / width, tiles, kTileBytes},
                               {batched ? batches : 1, 1, batched ? matrix.batch_bytes : kTileBytes}}};
  if (fold == Fold::kHalves) {
    dimensions[1] = {2, 2, rows / 2 * row_bytes};
    dimensions[2] = {rows / 2, tile_rows / 2, row_bytes};
  }
  return encode_map(matrix.data, dimensions);
}

}  // namespace tw::gpu
