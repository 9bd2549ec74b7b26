// Each copy atom on its own. A kernel moves a matrix through shared memory, and the host checks where it all went.
#include "cuda/copy/async_atoms.cuh"
#include "cuda/copy/transfer.cuh"
#include "cuda/mma/matrix_copy.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/runtime/tiled_matrix.h"
#include "support/array.h"

namespace tw::gpu {
namespace {

constexpr int kRows = 16;
constexpr int kColumns = 64;
using Swizzled = SharedTile<uint16_t, kRows, kColumns, Swizzle128>;
using Window = GlobalTile<uint16_t>;
template <int kCount>
using WholeCopy = TiledCopy<VectorAtom<uint16_t, kCount>, Layout<4, 8>, Layout<4, 8 / kCount>>;

struct Operands {
  CUtensorMap from_map;
  CUtensorMap to_map;
  Window from;
  Window to;
};

__device__ Swizzled poisoned_tile() {
  __shared__ __align__(1024) uint16_t memory[kRows * kColumns];
  for (int i = lane_index(); i < kRows * kColumns; i += kWarpThreads) memory[i] = 0xFFFF;
  TmaAtom<Swizzled>::publish_writes();
  __syncwarp();
  return {memory};
}

__device__ Mbarrier& barrier_expecting(uint32_t bytes) {
  __shared__ Mbarrier barrier;
  if (lane_index() == 0) {
    barrier.init(1);
    Mbarrier::publish();
    barrier.arrive_expecting(bytes);
  }
  __syncwarp();
  return barrier;
}

// Element by element, so that no atom is checked against itself.
template <typename From, typename To>
__device__ void copy_plainly(const From& from, const To& to) {
  __syncwarp();
  for (int i = lane_index(); i < kRows * kColumns; i += kWarpThreads) {
    const Coord at{i / kColumns, i % kColumns};
    if (to.contains(at)) *to.address(at) = from.contains(at) ? *from.address(at) : 0;
  }
  __syncwarp();
}

template <typename TransferType>
__global__ void by_transfer(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  TransferType transfer;
  transfer.start(o.from, tile, lane_index());
  transfer.commit();
  transfer.commit();  // An empty group, behind which the first must have ended.
  transfer.land(tile, lane_index());
  transfer.template wait<std::is_same_v<TransferType, StagedTransfer<WholeCopy<8>>> ? 0 : 1>();
  copy_plainly(tile, o.to);
}

__global__ void by_vector_store(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  copy_plainly(o.from, tile);
  WholeCopy<8>::store(o.to, lane_index(), WholeCopy<8>::load(tile, lane_index()));
}

__global__ void by_tma_load(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  Mbarrier& done = barrier_expecting(Swizzled::kBytes);
  if (elect_one()) TmaAtom<Swizzled>{o.from_map}.load(tile, {}, done);
  done.wait(0);
  copy_plainly(tile, o.to);
}

__global__ void by_tma_store(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  copy_plainly(o.from, tile);
  TmaAtom<Swizzled>::publish_writes();
  __syncwarp();
  if (!elect_one()) return;
  TmaAtom<Swizzled>{o.to_map}.store(tile, {});
  TmaAtom<Swizzled>::commit_stores();
  TmaAtom<Swizzled>::drain_stores();
}

__global__ void by_bulk_load(const __grid_constant__ Operands o) {
  const Window rows{poisoned_tile().data, kColumns, o.from.rows, o.from.columns};
  const int row_bytes = 2 * rows.columns;
  Mbarrier& done = barrier_expecting(rows.rows * row_bytes);
  if (lane_index() < rows.rows)
    BulkAtom::load(rows.address({lane_index(), 0}), o.from.address({lane_index(), 0}), row_bytes, done,
                   CachePolicy(true));
  done.wait(0);
  copy_plainly(rows, o.to);
}

// The second block of a cluster gets the tile from the first, and writes it out.
template <bool kMulticast>
__global__ void __cluster_dims__(2) by_cluster(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  Mbarrier& done = barrier_expecting(kMulticast || blockIdx.x == 1 ? Swizzled::kBytes : 0);
  cuda::ptx::barrier_cluster_arrive();
  cluster_wait();
  if (blockIdx.x == 0 && kMulticast) {
    if (elect_one()) TmaAtom<Swizzled>{o.from_map}.place({}).multicast(tile.data, done, 2);
  } else if (blockIdx.x == 0) {
    copy_plainly(o.from, tile);
    for (int i = 4 * lane_index(); i < Swizzled::kBytes / 4; i += 4 * kWarpThreads) {
      float* own = reinterpret_cast<float*>(tile.data) + i;
      ClusterStoreAtom::store(1, own, {own[0], own[1], own[2], own[3]}, done);
    }
  }
  done.wait_for_cluster(0);
  if (blockIdx.x == 1) copy_plainly(tile, o.to);
}

// Calls `visit` with the origin of each fragment of the tile.
template <typename Fragment, typename Visit>
__device__ void for_each_fragment(const Visit& visit) {
  constexpr Coord kLast = Fragment::coord(kWarpThreads - 1, 3);
  for (int row = 0; row < kRows; row += kLast.row + 1) {
    for (int column = 0; column < kColumns; column += kLast.column + 2) visit(Coord{row, column});
  }
}

template <typename Fragment>
__global__ void by_matrix_load(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  copy_plainly(o.from, tile);
  for_each_fragment<Fragment>([&](Coord origin) {
    uint32_t registers[4];
    MatrixCopy<Fragment>::load(tile, origin, registers);
    for (int i = 0; i < 4; ++i) {
      const Coord at = origin + Fragment::coord(lane_index(), i);
      if (o.to.contains(at)) *reinterpret_cast<uint32_t*>(o.to.address(at)) = registers[i];
    }
  });
}

template <typename Fragment>
__global__ void by_matrix_store(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  for_each_fragment<Fragment>([&](Coord origin) {
    uint32_t registers[4];
    for (int i = 0; i < 4; ++i) {
      const Coord at = origin + Fragment::coord(lane_index(), i);
      registers[i] = o.from.contains(at) ? *reinterpret_cast<const uint32_t*>(o.from.address(at)) : 0;
    }
    MatrixCopy<Fragment>::store(tile, origin, registers);
  });
  copy_plainly(tile, o.to);
}

__global__ void by_transposing_store(const __grid_constant__ Operands o) {
  const Swizzled tile = poisoned_tile();
  for_each_fragment<FragmentWideB>([&](Coord origin) {
    uint32_t registers[4] = {};
    for (int i = 0; i < 8; ++i) {
      const Coord at = origin + FragmentWideB::coord(0, i / 2) + Coord{lane_index() % 4 * 2 + i % 2, lane_index() / 4};
      if (o.from.contains(at)) registers[i / 2] |= uint32_t{*o.from.address(at)} << (i % 2 * 16);
    }
    MatrixCopy<FragmentWideB>::store_transposed(tile, origin, registers);
  });
  copy_plainly(tile, o.to);
}

// Both matrices end inside the tile, the source first.
void check_copy(void (*kernel)(Operands), int blocks = 1) {
  const test::Dense values = test::random_dense(11, 40, test::Type::kF16);
  const test::Array from(test::Type::kF16, values, {.padding = 8});
  const test::Array to(tilewright::kFloat16, {14, 56}, {.padding = 16});
  REQUIRE(cudaSetDevice(test::backend().device.id) == cudaSuccess);
  Operands operands{TiledMatrix{{from.data(), 48}, 11, 40, 1, kRows}.map(),
                    TiledMatrix{{to.data(), 72}, 14, 56, 1, kRows}.map(),
                    {static_cast<uint16_t*>(from.data()), 48, 11, 40},
                    {static_cast<uint16_t*>(to.data()), 72, 14, 56}};
  void* arguments[] = {&operands};
  REQUIRE(cudaLaunchKernel(kernel, blocks, kWarpThreads, arguments, 0, static_cast<cudaStream_t>(test::stream())) ==
          cudaSuccess);
  test::Dense expected(14, 56);
  for (int i = 0; i < 11 * 40; ++i) expected(i / 40, i % 40) = values.values[i];
  CHECK((to.read() == expected));
}

#include "tile-copy.inc"

void check_worked_kernel() {
  const test::Dense a = test::random_dense(11, 40, test::Type::kF16);
  const test::Dense b = test::random_dense(5, 40, test::Type::kF16);
  const test::Array a_array(test::Type::kF16, a, {.padding = 8});
  const test::Array b_array(test::Type::kF16, b, {.padding = 8});
  const test::Array out(tilewright::kFloat32, {16, 8});
  REQUIRE(cudaSetDevice(test::backend().device.id) == cudaSuccess);
  GlobalTile<const uint16_t> a_tile{static_cast<uint16_t*>(a_array.data()), 48, 11, 40};
  GlobalTile<const uint16_t> b_tile{static_cast<uint16_t*>(b_array.data()), 48, 5, 40};
  void* sums = out.data();
  void* arguments[] = {&a_tile, &b_tile, static_cast<void*>(&sums)};
  REQUIRE(cudaLaunchKernel(product, 1, kWarpThreads, arguments, 0, static_cast<cudaStream_t>(test::stream())) ==
          cudaSuccess);
  const test::Dense found = out.read();
  for (int i = 0; i < 16 * 8; ++i) {
    double wanted = 0;
    for (int k = 0; k < 40 && i / 8 < 11 && i % 8 < 5; ++k) wanted += a(i / 8, k) * b(i % 8, k);
    CHECK(std::abs(found.values[i] - wanted) < 1e-4);
  }
}

TEST_SUITE("atoms") {
  TEST_CASE("the worked kernel of the docs") { check_worked_kernel(); }
  TEST_CASE("vector loads, staged in registers") { check_copy(by_transfer<StagedTransfer<WholeCopy<8>>>); }
  TEST_CASE("vector stores") { check_copy(by_vector_store); }
  TEST_CASE("cp.async past L1") { check_copy(by_transfer<AsyncTransfer<WholeCopy<8>>>); }
  TEST_CASE("cp.async through L1, in each size") {
    check_copy(by_transfer<AsyncTransfer<WholeCopy<2>, CacheMode::kAllLevels>>);
    check_copy(by_transfer<AsyncTransfer<WholeCopy<4>, CacheMode::kAllLevels>>);
    check_copy(by_transfer<AsyncTransfer<WholeCopy<8>, CacheMode::kAllLevels>>);
  }
  TEST_CASE("TMA load") { check_copy(by_tma_load); }
  TEST_CASE("TMA store") { check_copy(by_tma_store); }
  TEST_CASE("TMA multicast") { check_copy(by_cluster<true>, 2); }
  TEST_CASE("bulk load") { check_copy(by_bulk_load); }
  TEST_CASE("store to another block") { check_copy(by_cluster<false>, 2); }
  TEST_CASE("ldmatrix") {
    check_copy(by_matrix_load<FragmentA>);
    check_copy(by_matrix_load<FragmentB>);
  }
  TEST_CASE("stmatrix") {
    check_copy(by_matrix_store<FragmentA>);
    check_copy(by_matrix_store<FragmentB>);
    check_copy(by_transposing_store);
  }
}

}  // namespace
}  // namespace tw::gpu
