// The arguments of one input's calls, and what must hold for any call.
#pragma once

#include <cstring>
#include <tilewright/tilewright.hpp>

#include "fuzz/choices.h"
#include "fuzz/memory.h"

namespace fuzz {

using Extents = std::vector<int64_t>;
using tilewright::kFloat32;
using tilewright::kInt32;
using tilewright::kUint8;

// On the CPU, with one thread, so that an input always takes the same path.
const tw_context* context();

// Aborts, which is how a fuzzer learns of a finding.
void require(bool holds, const char* claim, const char* detail = "");

struct Tally {
  int64_t accepted = 0;
  int64_t refused = 0;
};
Tally& tally();

class Scene : public Choices {
 public:
  using Choices::Choices;

  tw_dtype float_type() { return pick({kFloat32, tilewright::kFloat16, tilewright::kBfloat16}); }
  tw_dtype index_type() { return pick({kInt32, tilewright::kInt64}); }
  tw_dtype word_type() { return pick({kInt32, tw_dtype{TW_TYPE_UINT, 32, 1}}); }

  // From 1/8 to below 2 in magnitude, in a float type.
  Contents floats(tw_dtype dtype, bool positive = false);
  Contents integers(int64_t low, int64_t high);
  Contents any_bits();

  // With any strides that are valid. A fault may spoil its descriptor, its address or an element. One that cannot be
  // given all the memory that it describes has none, so it can only be planned with, or refused.
  tw_tensor* input(tw_dtype dtype, const Extents& shape, const Contents& contents);
  tw_tensor* output(tw_dtype dtype, const Extents& shape);
  tw_tensor* updated(tw_dtype dtype, const Extents& shape, const Contents& contents);
  tw_tensor* compact_input(tw_dtype dtype, const Extents& shape, const Contents& contents);
  tw_tensor* compact_output(tw_dtype dtype, const Extents& shape);
  tw_tensor* float_input(const Extents& shape, bool positive = false);
  tw_tensor* float_output(const Extents& shape) { return output(float_type(), shape); }
  // A view with one more dimension in front, whose stride is 0. What a fault has left malformed stays as it is.
  const tw_tensor* repeated(const tw_tensor* tensor, int64_t count);
  // A view of at most `count` elements of the last dimension. What is malformed stays as it is here too.
  const tw_tensor* narrowed(const tw_tensor* tensor, int64_t count);
  tw_tensor* scalar() { return input(kFloat32, Extents(below(3), 1), floats(kFloat32, true)); }

  // A growable struct, in memory that ends where it says it does.
  template <typename Struct>
  const Struct* give(Struct value) {
    if constexpr (requires { value.flags; }) value.flags = field(value.flags);
    return static_cast<const Struct*>(resized(&value, sizeof value));
  }
  const tw_launch* launch(const tw_plan* plan);
  // For an import's `memory` and `memory_size`.
  void offer_memory(uint64_t needed, void*& address, uint64_t& size);

  // For a valid import. Its tensors are no arguments of later calls, so those would be free to overwrite them.
  template <typename Import>
  auto imported(const Import& make) {
    const size_t first = memory_.tensors();
    auto made = without_faults(make);
    memory_.retire(first);
    return made;
  }
  void retire_tensors() { memory_.retire(0); }

  // Returns whether the library accepted the call, which it must if there has been no fault.
  template <typename Function, typename... Arguments>
  bool call(Function function, Arguments... arguments) {
    tw_error error;
    error.message[0] = '\0';
    return judge(function(arguments..., &error), error);
  }
  // The same for a call that makes a handle.
  template <typename Owner, typename Function, typename... Arguments>
  Owner create(Function function, Arguments... arguments) {
    typename Owner::pointer made = nullptr;
    const bool accepted = call(function, arguments..., &made);
    require(accepted == (made != nullptr), "a handle is written on success alone");
    return Owner(made);
  }

 private:
  struct Draft;

  tw_tensor* tensor(Draft draft, const Contents& contents);
  Extents strides_for(const Extents& shape, bool written);
  void spoil_draft(Draft& draft);
  const tw_tensor* view(const tw_tensor& of, const Extents& shape, const Extents& strides);
  const int64_t* keep(const Extents& values);
  const void* resized(const void* value, uint32_t own_size);
  bool judge(tw_status status, const tw_error& error);

  Memory memory_;
  std::deque<tw_tensor> tensors_;
};

// What each target defines.
void exercise(Scene& scene);

}  // namespace fuzz
