// The router's product and the routing in one launch, for the few tokens of a decode step. A cluster takes one token,
// or a single block does where there are no clusters. Each warp works out some experts' logits, and leaves them in the
// first block's shared memory. There one warp routes. Any other run takes the dense GEMM and the routing kernel.
#include <algorithm>

#include "common/ops/router.h"
#include "common/util/pending_octet.h"
#include "cuda/copy/async_atoms.cuh"
#include "cuda/ops/moe/route_token.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kWarps = 16;
constexpr int kMostBlocks = 8;                  // Of a cluster, on any device.
constexpr int kMostTokens = 16;                 // Each reads the whole router again.
constexpr int64_t kMostBlockBytes = 128 << 10;  // An SM takes about a microsecond to fetch them from L2.
constexpr int kOctetsInFlight = 8;              // Of x and of the router, in each thread.
constexpr int kWarpColumns = kWarpThreads * kOctet;

template <ValueType kType>
__device__ float product(const RouterCall& call, int token, int expert) {
  float sum = 0;
  for (int first = lane_index() * kOctet; first < call.columns; first += kOctetsInFlight * kWarpColumns) {
    Words4 x[kOctetsInFlight] = {};
    Words4 weights[kOctetsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kOctetsInFlight; ++i) {
      const int column = first + i * kWarpColumns;
      if (column >= call.columns) continue;
      x[i] = load_words(static_cast<const uint16_t*>(call.x.data) + token * call.x.row_stride + column);
      weights[i] =
          load_words(static_cast<const uint16_t*>(call.router.data) + expert * call.router.row_stride + column);
    }
#pragma unroll
    for (int i = 0; i < kOctetsInFlight; ++i) {
      const Octet a = unpack_octet<kType>(x[i]);
      const Octet b = unpack_octet<kType>(weights[i]);
      float own = 0;
#pragma unroll
      for (int j = 0; j < kOctet; ++j) own = fmaf(a.at[j], b.at[j], own);
      sum += own;
    }
  }
  return warp_sum(sum);
}

// Brings a token's logits to the first block, which has those of every `blocks`th expert itself. The others' arrive at
// an mbarrier, which is quicker than a barrier of the cluster that makes stores visible.
struct LogitExchange {
  float logits[kMaxExperts];
  Mbarrier arrived;

  __device__ __forceinline__ void open(int experts) {
    if constexpr (kHas<Feature::kClusters>) {
      if (thread_index() == 0) {
        arrived.init(1);
        Mbarrier::publish();
        arrived.arrive_expecting(sizeof(float) * (experts - ceil_div(experts, static_cast<int>(gridDim.x))));
      }
      __syncwarp();
      cluster_arrive();
      cluster_wait();
    }
  }

  __device__ __forceinline__ void send(int expert, float logit) {
    if constexpr (kHas<Feature::kClusters>) {
      if (blockIdx.x != 0) {
        ClusterStoreAtom::store(cluster_address(logits + expert, 0), logit, cluster_address(&arrived, 0));
        return;
      }
    }
    logits[expert] = logit;
  }

  // By the whole first block.
  __device__ __forceinline__ void await() {
    __syncthreads();
    if constexpr (kHas<Feature::kClusters>) arrived.wait_for_cluster(0);
  }
};

// The grid is (a cluster's blocks, tokens).
template <ValueType kType>
__global__ void __launch_bounds__(kWarps* kWarpThreads) multiply_and_route(const __grid_constant__ RouterCall call) {
  __shared__ RouteMemory memory;
  __shared__ LogitExchange exchange;
  constexpr int kLineColumns = 64;
  const auto token = static_cast<int>(blockIdx.y);
  const auto blocks = static_cast<int>(gridDim.x);
  const int first = warp_index() * blocks + static_cast<int>(blockIdx.x);
  const int experts = call.route.rule.experts;
  const bool has_bias = call.bias.data != nullptr;
  // A model reads its router once in a step, so it is in no cache.
#pragma unroll 1
  for (int expert = first; token == 0 && expert < experts; expert += kWarps * blocks) {
    if (has_bias && lane_index() == 0) prefetch_to_l2(call.bias.pointer(0, expert));
#pragma unroll 1
    for (int column = lane_index() * kLineColumns; column < call.columns; column += kWarpThreads * kLineColumns)
      prefetch_to_l2(call.router.pointer(expert, column));
  }
  exchange.open(experts);
  wait_for_predecessor();
  admit_successor();

  for (int expert = first; expert < experts; expert += kWarps * blocks) {
    const PendingFloat bias = has_bias ? PendingFloat(call.bias, expert * call.bias.column_stride) : PendingFloat();
    const float logit = product<kType>(call, token, expert) + bias.get();
    if (lane_index() == 0) exchange.send(expert, logit);
  }
  if (blockIdx.x != 0) return;
  exchange.await();
  if (warp_index() == 0) {
    route_token(call.route, token, [&](int expert) { return made_finite(exchange.logits[expert]); }, memory);
    return;
  }
  const Matrix& output = call.route.logits;
  for (int expert = thread_index() - kWarpThreads; expert < experts; expert += (kWarps - 1) * kWarpThreads)
    static_cast<float*>(output.data)[token * output.row_stride + expert * output.column_stride] =
        exchange.logits[expert];
}

class FusedRouterPlan final : public RouterPlan {
 public:
  FusedRouterPlan(const RouterSpec& spec, const GpuDevice& device)
      : RouterPlan(make_plan(spec.product, device), make_plan(spec.rule, device)),
        device_(device),
        kernel_(device,
                entry_of(spec.product.compute == ComputeType::kF16 ? multiply_and_route<ValueType::kF16>
                                                                   : multiply_and_route<ValueType::kBf16>),
                0),
        blocks_(kHas<Feature::kClusters> ? largest_cluster(nullptr) : 1) {}

  tw_status run(const RouterCall& call, tw_error* error) const noexcept override {
    const int64_t bytes = int64_t{call.route.rule.experts} * call.columns * 2;
    if (call.route.tokens > kMostTokens || bytes > blocks_ * kMostBlockBytes || !call.x.vectorizable ||
        !call.router.vectorizable) {
      return RouterPlan::run(call, error);
    }
    return device_.enter(error, [&] {
      const int blocks = blocks_ > 1 && is_of_green_context(call.stream) ? largest_cluster(call.stream) : blocks_;
      Launch launch = shape(blocks, call.stream);
      launch.grid_y = call.route.tokens;
      launch.overlap = call.overlap && kHas<Feature::kDependentLaunch>;
      kernel_.launch(launch, &call);
    });
  }

 private:
  static Launch shape(int blocks, void* stream) {
    return {.grid_x = blocks, .threads = kWarps * kWarpThreads, .cluster = blocks, .stream = stream};
  }
  [[nodiscard]] int largest_cluster(void* stream) const {
    return std::clamp(kernel_.largest_cluster(shape(1, stream)), 1, kMostBlocks);
  }

  const GpuDevice& device_;
  Kernel kernel_;
  int blocks_;
};

}  // namespace

std::unique_ptr<PlanOf<RouterCall>> make_plan(const RouterSpec& spec, const GpuDevice& device) {
  const LinearSpec& product = spec.product;
  const ValueType type = element_of(product.compute);
  if (type != ValueType::kF32 && product.weight.type == dense_of(type) && product.weight.k % kOctet == 0 &&
      !product.batch_invariant) {
    return std::make_unique<FusedRouterPlan>(spec, device);
  }
  return std::make_unique<RouterPlan>(make_plan(product, device), make_plan(spec.rule, device));
}

}  // namespace tw::gpu
