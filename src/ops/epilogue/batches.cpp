#include "ops/epilogue/batches.h"

#include <algorithm>

namespace tw {
namespace {

// Whether the batches' rows follow each other evenly.
template <typename Rows>
bool stacks(const Rows& rows, int64_t count, int element_size) {
  return count == 1 || rows.batch_bytes == rows.row_stride * count * element_size;
}

template <typename Rows>
void stack(Rows& rows, int64_t count, int element_size) {
  if (count == 1) rows.row_stride = rows.batch_bytes / element_size;
  rows.batch_bytes = 0;
}

}  // namespace

bool merge_batches(int32_t& batches, Epilogue& epilogue, std::initializer_list<Matrix*> inputs) {
  if (batches <= 1) return true;
  // No epilogue takes a bias that differs along both rows and columns.
  if (epilogue.bias.batch_bytes != 0 && epilogue.bias.column_stride != 0) return false;
  const int rows = epilogue.rows;
  const auto own = {&epilogue.y, &epilogue.bias, &epilogue.residual};
  const auto can_stack = [&](const Matrix* matrix) { return stacks(*matrix, rows, size_of(matrix->type)); };
  if (!std::ranges::all_of(own, can_stack) || !std::ranges::all_of(inputs, can_stack) ||
      !stacks(epilogue.mask, rows, 1))
    return false;
  for (const auto& matrices : {own, inputs}) {
    for (Matrix* matrix : matrices) stack(*matrix, rows, size_of(matrix->type));
  }
  stack(epilogue.mask, rows, 1);
  epilogue.rows *= batches;
  batches = 1;
  return true;
}

}  // namespace tw
