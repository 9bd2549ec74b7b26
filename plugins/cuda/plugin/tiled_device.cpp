#include "cuda/plugin/tiled_device.h"

#include <algorithm>

#include "cuda/ops/attention/plan.h"

namespace tw::gpu {
namespace {

int choose_family(const LinearSpec& spec) {
  if (spec.compute == ValueType::kF32) {
    if (spec.family == TW_FAMILY_DEFAULT || spec.family == TW_FAMILY_STANDARD) return TW_FAMILY_STANDARD;
    unsupported(
        "attrs.family asks for tensor cores, which do not multiply in float32; set attrs.compute to "
        "TW_COMPUTE_A16_F16 or TW_COMPUTE_A16_BF16, or use TW_FAMILY_STANDARD");
  }
  if (spec.family != TW_FAMILY_DEFAULT) return spec.family;
  for (const int family : {TW_FAMILY_STANDARD, TW_FAMILY_WMMA}) {
    if (spec.kernel != nullptr && std::string_view(spec.kernel).starts_with(kernel_prefix(family))) return family;
  }
  return TW_FAMILY_TUNED;
}

}  // namespace

TiledDevice::TiledDevice(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries)
    : CommonDevice(id, architecture.can_overlap()),
      architecture_(architecture),
      entries_(entries),
      limits_{.processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
              .shared_per_processor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
              .shared_per_block = std::min(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                                           architecture.shared_per_block)} {}

ValueType TiledDevice::weight_rounding(ValueType compute) const noexcept {
  return compute == ValueType::kBf16 && !architecture_.has_bf16() ? ValueType::kF16 : compute;
}

tw_status TiledDevice::plan_linear(const LinearSpec& spec, LinearPlan** plan, tw_error* error) noexcept {
  return enter(error, [&] {
    *plan = make_linear_plan(*this, spec, make_gemm(as_read(*this, spec), choose_family(spec))).release();
  });
}

tw_status TiledDevice::plan_attention(const AttentionSpec& spec, PlanOf<AttentionCall>** plan,
                                      tw_error* error) noexcept {
  return enter(error, [&] {
    *plan = make_attention_plan(*this, spec, architecture_.can_overlap(), limits_.shared_per_block).release();
  });
}

std::unique_ptr<Gemm> TiledDevice::make_gemm(const LinearSpec& spec, int family) const {
  return make_tiled_gemm(*this, limits_, entries_, spec, family);
}

}  // namespace tw::gpu
