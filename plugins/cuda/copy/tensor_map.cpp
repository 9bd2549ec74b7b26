#include "cuda/copy/tensor_map.h"

#include "cuda/runtime/driver.h"

namespace tw::gpu {

bool suits_tma(const Matrix& matrix, int rows, int columns) {
  constexpr int64_t kStrideLimit = int64_t{1} << 39;
  return matrix.vectorizable && (rows == 1 || (matrix.row_stride >= columns && matrix.row_stride < kStrideLimit));
}

CUtensorMap make_tensor_map(const Matrix& matrix, int rows, int columns, int tile_rows, int tiles) {
  constexpr int kElementBytes = 2;
  const int width = tiles > 1 ? kTmaTileColumns : columns;
  const cuuint64_t extents[3] = {static_cast<cuuint64_t>(width), static_cast<cuuint64_t>(rows),
                                 static_cast<cuuint64_t>(columns / width)};
  const int64_t row_stride = rows == 1 ? round_up(columns, 8) : matrix.row_stride;
  const cuuint64_t strides[2] = {static_cast<cuuint64_t>(row_stride * kElementBytes), kTmaTileColumns * kElementBytes};
  const cuuint32_t box[3] = {kTmaTileColumns, static_cast<cuuint32_t>(tile_rows), static_cast<cuuint32_t>(tiles)};
  const cuuint32_t element_strides[3] = {1, 1, 1};
  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, matrix.data, extents, strides, box,
                                        element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return map;
}

}  // namespace tw::gpu
