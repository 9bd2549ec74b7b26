// The table of operations. Each row names two structs of the operation's own header in common/ops: what a plugin is
// told when the operation is planned, and what it is told for each run. Every plugin defines a `make_plan` for every
// row, or fails to link.
#pragma once

#include <cstdint>

// clang-format off
#define TW_OPERATIONS(X)                        \
  X(LinearSpec, LinearCall)                     \
  X(TransposeWeightSpec, TransposeWeightCall)   \
  X(QuantizeRowsSpec, QuantizeRowsCall)         \
  X(EpilogueSpec, EpilogueCall)                 \
  X(EpilogueBackwardSpec, EpilogueBackwardCall) \
  X(CopySpec, CopyCall)                         \
  X(GatherSpec, GatherCall)                     \
  X(KvWriteSpec, KvWriteCall)                   \
  X(AttentionSpec, AttentionCall)               \
  X(RmsNormSpec, RmsNormCall)                   \
  X(RotarySpec, RotaryCall)                     \
  X(RotaryWriteSpec, RotaryWriteCall)           \
  X(ArgmaxSpec, ArgmaxCall)                     \
  X(GateSpec, GateCall)                         \
  X(SampleSpec, SampleCall)                     \
  X(CausalConvSpec, CausalConvCall)             \
  X(DeltaRuleSpec, DeltaRuleCall)               \
  X(RouteSpec, RouteCall)                       \
  X(RouterSpec, RouterCall)                     \
  X(MoeSpec, MoeCall)                           \
  X(GroupedLinearSpec, GroupedLinearCall)
// clang-format on

namespace tw {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define TW_ENUMERATE(Spec, Call) k##Spec,
enum class OperationId : uint8_t { TW_OPERATIONS(TW_ENUMERATE) };
#undef TW_ENUMERATE

// A row of the table, by its spec.
template <typename Spec>
struct OperationOf;

#define TW_DECLARE(Spec, Call)                               \
  struct Spec;                                               \
  struct Call;                                               \
  template <>                                                \
  struct OperationOf<Spec> {                                 \
    static constexpr OperationId kId = OperationId::k##Spec; \
    using CallType = Call;                                   \
  };
TW_OPERATIONS(TW_DECLARE)
#undef TW_DECLARE

// Calls `visit` with the spec as its own type.
template <typename Visit>
void visit_spec(OperationId operation, const void* spec, const Visit& visit) {
#define TW_VISIT(Spec, Call) \
  if (operation == OperationId::k##Spec) visit(*static_cast<const Spec*>(spec));
  TW_OPERATIONS(TW_VISIT)
#undef TW_VISIT
}
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tw
