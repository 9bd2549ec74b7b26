// Offsets past 2^32 elements. Only the blocks that matter are touched, so on a CPU the rest takes no memory.
#include <map>

#include "support/linear.h"
#include "support/paged_cache.h"

namespace test {
namespace {

constexpr int64_t kBlockBytes = int64_t{16} * 32 * 128;
constexpr int64_t kWrap = (int64_t{1} << 32) / kBlockBytes;  // In blocks.
constexpr int64_t kBlocks = kWrap + 4;

// Follows the blocks that are written, their neighbours, and those where a 31- or 32-bit offset would land.
class HugeCache {
 public:
  HugeCache(const CacheShape& shape, int side)
      : strides(Strides::packed(shape.extents(side))),
        memory_(tilewright::allocate(context(), kBlocks * kBlockBytes)),
        tensor_(memory_.get(), backend().device, shape.dtype, shape.extents(side)) {
    for (const int64_t first : {int64_t{0}, kWrap / 2, kWrap}) {
      for (int64_t block = first; block < first + 4; ++block) {
        blocks[block].assign(kBlockBytes, static_cast<uint8_t>(random()()));
        copy(address(block), blocks[block].data(), kBlockBytes);
      }
    }
  }

  [[nodiscard]] const tw_tensor* tensor() const { return tensor_.get(); }
  [[nodiscard]] uint8_t* address(int64_t block) const {
    return static_cast<uint8_t*>(memory_.get()) + block * kBlockBytes;
  }

  void check() const {
    std::vector<uint8_t> found(kBlockBytes);
    for (const auto& followed : blocks) {
      copy(found.data(), address(followed.first), kBlockBytes);
      CHECK_MESSAGE((found == followed.second), "block ", followed.first);
    }
  }

  Strides strides;
  std::map<int64_t, std::vector<uint8_t>> blocks;

 private:
  tilewright::Memory memory_;
  tilewright::Tensor tensor_;
};

// With a window of one token, the result is that token's value.
void check_attention_reads(const HugeCache (&caches)[2], const CacheShape& shape, int64_t slot, const Strided& source,
                           int64_t token) {
  const auto one = [](const Extents& extents, int64_t first, int64_t step) {
    Strided indices(tilewright::kInt32, extents);
    indices.fill([&] { return std::exchange(first, first + step); });
    return indices;
  };
  const Strided table = one({1, 1}, slot / 16, 0);
  const Strided lengths = one({1}, slot % 16 + 1, 0);
  const Strided starts = one({2}, 0, 1);
  const tilewright::Tensor query = source.buffer.view({1, 32, 128}, source.strides);
  Strided y(tilewright::kFloat16, {1, 32, 128});
  run_once(tw_attention_plan, tw_attention_run, tw_attention_attrs{.layout = shape.layout, .window = 1},
           tw_attention_tensors{.query = query.get(),
                                .key_cache = caches[0].tensor(),
                                .value_cache = caches[1].tensor(),
                                .block_table = table.tensor.get(),
                                .seq_lens = lengths.tensor.get(),
                                .query_starts = starts.tensor.get(),
                                .y = y.tensor.get()});
  for_each_index(y.shape, [&](const Extents& at) {
    const uint8_t stored = encode_float8(decode(source.get({token, at[1], at[2]}), Type::kF16), shape.dtype);
    y.set(at, encode(0 + decode_float8(stored, shape.dtype), Type::kF16));  // A sum is never -0.
  });
  y.buffer.check();
}

TEST_SUITE("large") {
  TEST_CASE("caches of more than 2^32 elements are written and attended to, and their blocks copied") {
    for (const int64_t layout : kLayouts) {
      CAPTURE(layout);
      const CacheShape shape{layout, tilewright::kFloat8E4m3, kBlocks, 16, 32, {128, 128}};
      HugeCache caches[2] = {{shape, 0}, {shape, 1}};
      const Extents slot_values{shape.slots() - 1, (kWrap + 1) * 16 + 3, (kWrap / 2 + 2) * 16};
      Strided slots(tilewright::kInt32, {3});
      slots.fill([next = slot_values.begin()]() mutable { return *next++; });
      Strided source(tilewright::kFloat16, {3, 32, 128});
      source.fill([] { return encode(random_real(-9, 9), Type::kF16); });
      Strided pairs(tilewright::kInt32, {1, 2});
      pairs.fill([next = kWrap + 1]() mutable { return next++; });

      run_once(tw_kv_write_plan, tw_kv_write_run, tw_kv_write_attrs{.layout = layout},
               tw_kv_write_tensors{.key = source.tensor.get(),
                                   .value = source.tensor.get(),
                                   .key_cache = caches[0].tensor(),
                                   .value_cache = caches[1].tensor(),
                                   .slots = slots.tensor.get()});
      run_once(tw_kv_copy_plan, tw_kv_copy_run, tw_kv_copy_attrs{},
               tw_kv_copy_tensors{
                   .key_cache = caches[0].tensor(), .value_cache = caches[1].tensor(), .pairs = pairs.tensor.get()});
      for (const int side : {0, 1}) {
        HugeCache& cache = caches[side];
        for_each_index(source.shape, [&](const Extents& at) {
          const int64_t offset = cache.strides.at(shape.index(side, slot_values[at[0]], at[1], at[2]));
          cache.blocks.at(offset / kBlockBytes)[offset % kBlockBytes] =
              encode_float8(decode(source.get(at), Type::kF16), shape.dtype);
        });
        cache.blocks[kWrap + 2] = cache.blocks[kWrap + 1];
        cache.check();
      }
      check_attention_reads(caches, shape, slot_values[1], source, 1);
    }
  }

  TEST_CASE("a product has more than 2^31 outputs") {
    constexpr int64_t kRows = 32768 + 300;
    constexpr int64_t kColumns = 65536;
    const Layer layer({.n = kColumns, .k = 16});
    const Dense values = random_dense(kRows, 16, Type::kF16);
    const Array x(Type::kF16, values);
    const tilewright::Memory memory = tilewright::allocate(context(), kRows * kColumns * sizeof(uint16_t));
    const tilewright::Tensor y(memory.get(), backend().device, tilewright::kFloat16, {kRows, kColumns});
    const Array row(tilewright::kFloat16, {1, kColumns});
    const auto address = [&](int64_t index) { return static_cast<uint16_t*>(memory.get()) + index * kColumns; };
    const Extents checked{
        0, 16383, 16384, 32767, 32768, kRows - 1, random_between(0, 32767), random_between(32768, kRows - 1)};
    for (const int64_t index : checked) copy(address(index), row.data(), kColumns * sizeof(uint16_t));
    run_once(tw_linear_plan, tw_linear_run, tw_linear_attrs{},
             tw_linear_tensors{.x = x.tensor(), .weight = layer.weight.get(), .y = y.get()});
    for (const int64_t index : checked) {
      copy(row.data(), address(index), kColumns * sizeof(uint16_t));
      check_close(row.read(), multiply(values.slice(index, 1, 0, 16), layer.values), 1e-3);
    }
  }

  TEST_CASE("a copy takes strides of more than 2^31 elements") {
    HugeCache cache({TW_KV_NHD, tilewright::kFloat8E4m3, kBlocks, 16, 32, {128, 128}}, 0);
    const Extents shape{3, 100, 80};
    const tilewright::Tensor y(cache.address(1), backend().device, tilewright::kUint8, shape,
                               {kWrap / 2 * kBlockBytes, 80, 1});
    for (const std::vector<size_t>& order : {std::vector<size_t>{0, 1, 2}, {0, 2, 1}}) {
      const Strided x(tilewright::kUint8, shape, Strides::packed(shape, order));
      run_once(tw_copy_plan, tw_copy_run, tw_copy_attrs{}, tw_copy_tensors{.x = x.tensor.get(), .y = y.get()});
      for_each_index(
          shape, [&](const Extents& at) { cache.blocks.at(1 + at[0] * kWrap / 2)[at[1] * 80 + at[2]] = x.get(at); });
      cache.check();
    }
  }
}

}  // namespace
}  // namespace test
