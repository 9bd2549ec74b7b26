#include "fuzz/scene.h"

#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace fuzz {
namespace {

Extents strides_of(const tw_tensor& tensor) {
  Extents strides(tensor.ndim);
  int64_t compact = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
    strides[dim] = tensor.strides != nullptr ? tensor.strides[dim] : compact;
    compact = times(compact, tensor.shape[dim]);
  }
  return strides;
}

}  // namespace

const tw_context* context() {
  static const tilewright::Context made =
      tilewright::create_context(tilewright::sized<tw_context_attrs>({.device = tilewright::kCpu, .threads = 1}));
  return made.get();
}

void require(bool holds, const char* claim, const char* detail) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n%s\n", claim, detail);
  std::abort();
}

Tally& tally() {
  static Tally counts;
  return counts;
}

struct Scene::Draft {
  tw_dtype dtype;
  Extents shape;
  Extents strides;  // None if it is compact.
  bool written = false;
  tw_tensor view{.device = tilewright::kCpu};
  int64_t misalignment = 0;
  bool absent = false;
  bool without_shape = false;
  bool without_data = false;
  bool aliased = false;
  bool poisoned = false;
};

Contents Scene::floats(tw_dtype dtype, bool positive) {
  const int half_mantissa = dtype.code == TW_TYPE_BFLOAT ? 7 : 10;
  const int mantissa = dtype.bits == 32 ? 23 : half_mantissa;
  const uint64_t sign = uint64_t{1} << (dtype.bits - 1);
  const uint64_t least = sign / 2 - (uint64_t{4} << mantissa);
  const uint64_t varying = ((uint64_t{4} << mantissa) - 1) | (positive ? 0 : sign);
  return [this, least, varying](int64_t /*index*/) { return least | (noise() & varying); };
}

Contents Scene::integers(int64_t low, int64_t high) {
  const uint64_t count = std::max<uint64_t>(static_cast<uint64_t>(high) - low + 1, 1);
  return [this, low, count](int64_t /*index*/) { return low + noise() % count; };
}

Contents Scene::any_bits() {
  return [this](int64_t /*index*/) { return noise(); };
}

// In any order, with gaps and reversals. An input may repeat itself too.
Extents Scene::strides_for(const Extents& shape, bool written) {
  if (!one_in(2)) return {};
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!order.empty()) std::swap(order[0], order[below(std::ssize(order))]);
  Extents strides(shape.size());
  int64_t step = 1;
  for (const size_t dim : order) {
    const int64_t manner = below(12);
    if (manner == 9) step = plus(step, pick({1, 3, 8}));
    strides[dim] = times(step, manner == 10 ? -1 : 1);
    step = times(step, std::max<int64_t>(shape[dim], 1));
    if (manner == 11 && !written) {
      strides[dim] = 0;
      spoil();  // Some inputs' values must differ.
    }
  }
  return strides;
}

void Scene::spoil_draft(Draft& draft) {
  const auto one_of = [&](Extents& values) -> int64_t& {
    if (draft.shape.empty()) draft.shape = {1};
    values.resize(draft.shape.size(), 1);
    return values[below(std::ssize(values))];
  };
  const auto spoil_one = [&](int64_t& value) { value = hostile(value); };
  switch (below(16)) {
    case 0: spoil_one(one_of(draft.shape)); break;
    case 1: one_of(draft.shape) = 0; break;
    case 2:
    case 3: spoil_one(one_of(draft.strides)); break;
    case 4: draft.strides.assign(draft.shape.size(), hostile(0)); break;
    case 5: draft.shape.resize(below(10), between(1, 2)); break;
    case 6: draft.dtype = {pick<uint8_t>({0, 1, 2, 4, 6, 10, 12, 99}), pick<uint8_t>({8, 16, 32, 64, 0, 4}), 1}; break;
    case 7: draft.dtype.lanes = hostile(1); break;
    case 8: draft.view.device = {pick({0, 1, 2, 3, 13, -1}), static_cast<int32_t>(hostile(0))}; break;
    case 9: draft.view.byte_offset = hostile(0); break;
    case 10: draft.misalignment = between(1, 7); break;
    case 11: *pick({&draft.absent, &draft.without_shape, &draft.without_data}) = true; break;
    case 12:
    case 13: draft.aliased = true; break;
    default: draft.poisoned = true;
  }
  if (!draft.strides.empty()) draft.strides.resize(draft.shape.size(), 1);
}

const int64_t* Scene::keep(const Extents& values) {
  auto* kept = reinterpret_cast<int64_t*>(memory_.allocate(values.size() * sizeof(int64_t)));
  std::ranges::copy(values, kept);
  return kept;
}

tw_tensor* Scene::tensor(Draft draft, const Contents& contents) {
  const int64_t skew = one_in(4) ? below(8) * (draft.dtype.bits / 8) : 0;
  if (one_in(4)) draft.view.byte_offset = 16;
  if (fault()) {
    do spoil_draft(draft);
    while (one_in(4));
  }
  if (draft.absent) return nullptr;
  tw_tensor& made = tensors_.emplace_back(draft.view);
  made.dtype = draft.dtype;
  made.ndim = static_cast<int32_t>(draft.shape.size());
  made.shape = draft.without_shape ? nullptr : keep(draft.shape);
  made.strides = draft.strides.empty() ? nullptr : keep(draft.strides);

  const std::optional<Footprint> print = footprint(made);
  if (!print) spoil();
  if (!print || draft.without_data || (print->elements == 0 && one_in(2))) return &made;
  if (draft.aliased) {
    const int64_t other = below(8);
    if (memory_.alias(made, *print, other, one_in(2) ? between(-64, 64) : 0, draft.written)) return &made;
  }
  const int64_t victim = draft.poisoned ? below(std::max<int64_t>(print->elements, 1)) : -1;
  const uint64_t poison = draft.poisoned ? hostile(0) : 0;
  memory_.back(made, *print, skew + draft.misalignment, draft.written,
               [&](int64_t index) { return index == victim ? poison : contents(index); });
  return &made;
}

tw_tensor* Scene::input(tw_dtype dtype, const Extents& shape, const Contents& contents) {
  return tensor({dtype, shape, strides_for(shape, false)}, contents);
}

tw_tensor* Scene::compact_input(tw_dtype dtype, const Extents& shape, const Contents& contents) {
  return tensor({dtype, shape}, contents);
}

tw_tensor* Scene::compact_output(tw_dtype dtype, const Extents& shape) {
  return tensor({dtype, shape, {}, true}, any_bits());
}

tw_tensor* Scene::updated(tw_dtype dtype, const Extents& shape, const Contents& contents) {
  return tensor({dtype, shape, strides_for(shape, true), true}, contents);
}

tw_tensor* Scene::output(tw_dtype dtype, const Extents& shape) { return updated(dtype, shape, any_bits()); }

tw_tensor* Scene::float_input(const Extents& shape, bool positive) {
  const tw_dtype dtype = float_type();
  return input(dtype, shape, floats(dtype, positive));
}

const tw_tensor* Scene::view(const tw_tensor& of, const Extents& shape, const Extents& strides) {
  tw_tensor& made = tensors_.emplace_back(of);
  made.ndim = static_cast<int32_t>(shape.size());
  made.shape = keep(shape);
  made.strides = keep(strides);
  return &made;
}

const tw_tensor* Scene::repeated(const tw_tensor* tensor, int64_t count) {
  if (tensor == nullptr || tensor->shape == nullptr) return tensor;
  Extents shape{count};
  shape.insert(shape.end(), tensor->shape, tensor->shape + tensor->ndim);
  Extents strides = strides_of(*tensor);
  strides.insert(strides.begin(), 0);
  return view(*tensor, shape, strides);
}

const tw_tensor* Scene::narrowed(const tw_tensor* tensor, int64_t count) {
  if (tensor == nullptr || tensor->shape == nullptr || tensor->ndim == 0) return tensor;
  Extents shape(tensor->shape, tensor->shape + tensor->ndim);
  shape.back() = std::min(shape.back(), count);
  return view(*tensor, shape, strides_of(*tensor));
}

const void* Scene::resized(const void* value, uint32_t own_size) {
  constexpr uint32_t kLargest = 8192;
  uint32_t size = own_size + (one_in(8) ? 8 : 0);
  bool dirty = false;
  if (fault()) {
    if (one_in(8)) return nullptr;
    size = one_in(4) ? hostile(own_size) % kLargest : 8 * below(own_size / 8 + 3);
    size %= kLargest;
    dirty = one_in(2);
  }
  const uint32_t room = std::max<uint32_t>(size, sizeof size);
  uint8_t* bytes = memory_.allocate(room);
  std::memset(bytes, dirty ? 1 : 0, room);
  std::memcpy(bytes, value, std::min(room, own_size));
  std::memcpy(bytes, &size, sizeof size);
  return bytes;
}

const tw_launch* Scene::launch(const tw_plan* plan) {
  constexpr uint64_t kLargest = 1 << 24;
  const uint64_t needed = tilewright::info(plan).workspace_size;
  if (needed > kLargest) spoil();
  tw_launch launch{.flags = one_in(4) ? uint32_t{TW_LAUNCH_OVERLAP} : 0};
  launch.workspace_size = std::min(field(needed), kLargest);
  const int64_t skew = below(4);
  if (!fault()) launch.workspace = memory_.allocate(skew + launch.workspace_size) + skew;
  if (fault()) launch.stream = this;
  return give(launch);
}

void Scene::offer_memory(uint64_t needed, void*& address, uint64_t& size) {
  constexpr uint64_t kLargest = 1 << 26;
  if (needed > kLargest || !one_in(2)) return;
  size = std::min(field(needed), kLargest);
  const int64_t skew = fault() ? below(16) : 0;
  if (!fault()) address = memory_.allocate(skew + size) + skew;
}

bool Scene::judge(tw_status status, const tw_error& error) {
  const bool refused = status != TW_OK;
  require(!refused || status == TW_ERROR_INVALID || status == TW_ERROR_UNSUPPORTED,
          "a refusal is TW_ERROR_INVALID or TW_ERROR_UNSUPPORTED", error.message);
  require(refused == (error.message[0] != '\0'), "a message is written on failure alone", error.message);
  require(!refused || spoilt(), "a valid call is accepted", error.message);
  const char* stray = memory_.find_stray_write(refused);
  require(stray == nullptr, stray, error.message);
  ++(refused ? tally().refused : tally().accepted);
  return !refused;
}

}  // namespace fuzz
