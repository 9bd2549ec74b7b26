#include "linear/batches.h"

#include <initializer_list>

namespace tw {
namespace {

// Whether the batches' rows follow each other evenly. If so, `rows` becomes a view of them all.
template <typename Rows>
bool stack(Rows& rows, int64_t count, int element_size) {
  const int64_t batch_stride = rows.batch_bytes / element_size;
  rows.batch_bytes = 0;
  if (count == 1) rows.row_stride = batch_stride;
  return batch_stride == rows.row_stride * count;
}

}  // namespace

bool merge_batches(LinearCall& call) {
  if (call.batches <= 1) return call.dense.batch_bytes == 0;
  // No epilogue takes a bias that differs along both rows and columns.
  const Matrix& bias = call.epilogue.bias;
  if (call.dense.batch_bytes != 0 || (bias.batch_bytes != 0 && bias.column_stride != 0)) return false;
  LinearCall merged = call;
  Epilogue& e = merged.epilogue;
  for (Matrix* matrix : {&merged.x, &merged.x_scales.column, &e.y, &e.bias, &e.residual}) {
    if (!stack(*matrix, e.rows, size_of(matrix->type))) return false;
  }
  if (!stack(e.mask, e.rows, 1)) return false;
  e.rows *= merged.batches;
  merged.batches = 1;
  call = merged;
  return true;
}

}  // namespace tw
