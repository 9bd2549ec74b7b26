#include "cuda/copy/tensor_map.h"

#include "cuda/runtime/driver.h"

namespace tw::gpu {

bool suits_tma(const Matrix& matrix, int rows, int columns) {
  constexpr int64_t kStrideLimit = int64_t{1} << 39;
  return matrix.vectorizable && (rows == 1 || (matrix.row_stride >= columns && matrix.row_stride < kStrideLimit));
}

CUtensorMap make_tensor_map(const Matrix& matrix, int rows, int columns, int tile_rows) {
  constexpr int kElementBytes = 2;
  const cuuint64_t extents[2] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const auto row_bytes =
      static_cast<cuuint64_t>((rows == 1 ? round_up(columns, 8) : matrix.row_stride) * kElementBytes);
  const cuuint32_t box[2] = {128 / kElementBytes, static_cast<cuuint32_t>(tile_rows)};
  const cuuint32_t element_strides[2] = {1, 1};
  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, extents, &row_bytes, box,
                                        element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return map;
}

}  // namespace tw::gpu
