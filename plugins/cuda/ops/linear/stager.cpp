#include "cuda/ops/linear/stager.h"

namespace tw::gpu {

StagingArea x_area_for(const GpuDevice& device, const GemmFamily& kernels, ComputeType compute) {
  // Weights that are scaled into FP16 would make a BF16 x overflow, even where that is read as FP32.
  const bool narrows = compute == ComputeType::kBf16 && device.weight_rounding(compute) == ComputeType::kF16;
  return {.type = kernels.x_type(), .rounding = element_of(compute), .scales_rows = narrows || is_quantized(compute)};
}

Stager::Stager(const GpuDevice& device, ComputeType compute, bool normalizes)
    : kernel_(device,
              is_quantized(compute) ? quantize_kernel(element_of(compute), normalizes) : staging_kernel(normalizes), 0),
      plain_kernel_(is_quantized(compute) ? Kernel(device, plain_quantize_kernel(element_of(compute)), 0) : Kernel()) {}

Operand Stager::place(const StagingArea& area, const StagingJob& job) {
  uint8_t* memory = static_cast<uint8_t*>(job.workspace) + area.offset;
  const int columns = job.source.weight.packed_k;
  const int batch_rows = job.batches > 1 ? job.rows : 0;
  auto* by_row = area.scales_rows ? reinterpret_cast<float*>(memory + area.matrix_bytes) : nullptr;
  Operand staged{.matrix = {memory, columns, 1, area.type, true, int64_t{batch_rows} * columns * size_of(area.type)},
                 .first = job.source.first_row,
                 .rows = job.rows,
                 .columns = columns};
  if (!is_quantized(area.type)) {
    staged.factors = {by_row, job.rows, batch_rows};
    return staged;
  }
  staged.scales = {.column = {.data = by_row,
                              .row_stride = 1,
                              .column_stride = area.rows,
                              .batch_bytes = batch_rows * int64_t{sizeof(float)}},
                   .by_blocks = area.scales_blocks};
  return staged;
}

Operand Stager::stage(const StagingArea& area, const StagingJob& job) const {
  Operand staged = place(area, job);
  // A norm's sum must not depend on the number of rows, so neither do its threads.
  const bool normalizes = job.source.norm.exists();
  const int norm_threads = threads_for(staged.columns / kOctet, kMostNormThreads);
  if (is_quantized(area.type)) {
    const QuantizeParams params{job.source, job.given, staged.matrix, staged.scales};
    Launch launch = quantize_launch(job.rows, staged.columns, job.batches, job.overlap, job.stream);
    if (normalizes) launch.threads = norm_threads;
    (job.source.is_plain() ? plain_kernel_ : kernel_).launch(launch, &params);
    if (is_quantized(job.source.from.type)) staged.scales = job.given.from(0, staged.first);
    return staged;
  }
  const StageParams params{job.source, area.rounding, staged.matrix, staged.factors};
  kernel_.launch({.grid_x = job.rows,
                  .grid_y = area.scales_rows || normalizes ? 1 : ceil_div(staged.columns, kStagingThreads * kOctet),
                  .grid_z = job.batches,
                  .threads = normalizes ? norm_threads : kStagingThreads,
                  .overlap = job.overlap,
                  .stream = job.stream},
                 &params);
  return staged;
}

}  // namespace tw::gpu
