// Bad input gets a status and a message that names it, and nothing is written.
#include <algorithm>
#include <cmath>
#include <functional>

#include "support/linear.h"

namespace test {
namespace {

using tilewright::call;
constexpr tw_status kInvalid = TW_ERROR_INVALID;
constexpr tw_status kUnsupported = TW_ERROR_UNSUPPORTED;

// A copy of a tensor that can be spoilt.
struct Editable : tw_tensor {
  int64_t extents[3] = {};
  int64_t steps[3] = {};

  explicit Editable(const tw_tensor*& slot) : tw_tensor(*slot) {
    shape = std::copy_n(shape, ndim, extents) - ndim;
    if (strides != nullptr) strides = std::copy_n(strides, ndim, steps) - ndim;
    slot = this;
  }
};

struct Run {
  tw_linear_tensors tensors;
  tw_launch launch;
  Editable x{tensors.x};
  Editable y{tensors.y};
  Editable bias{tensors.bias};
  Editable residual{tensors.residual};
  Editable alpha{tensors.alpha};
  Editable mask{tensors.mask};
};

struct DenseRun : Run {
  Editable dense{tensors.dense_weight};
};

struct Import {
  tw_weight_source source;
  Editable codes{source.codes};
  Editable scales{source.scales};
};

template <typename Arguments>
struct Fault {
  tw_status status;
  const char* words;
  std::function<void(Arguments&)> spoil;
};

TEST_SUITE("refusals") {
  TEST_CASE("a run") {
    const Layer layer({.n = 64, .k = 256});
    const Layer narrow({.n = 64, .k = 128});
    Linear linear(
        layer,
        {.m = 8, .epilogue = {.dropout = 0.1F}, .bias = Type::kF16, .residual = Type::kF16, .alpha = 2, .mask = true});
    const tw_device elsewhere{TW_DEVICE_CUDA, backend().device.id + 1};
    const Fault<Run> faults[] = {
        {kInvalid, "x has shape [8, 255]", [](Run& r) { r.x.extents[1] = 255; }},
        {kInvalid, "x has shape [8]", [](Run& r) { r.x.ndim = 1; }},
        {kInvalid, "x.shape[0] is -1", [](Run& r) { r.x.extents[0] = -1; }},
        {kInvalid, "max_m is 8", [](Run& r) { r.x.extents[0] = r.y.extents[0] = 9; }},
        {kInvalid, "y has shape [7, 64]", [](Run& r) { r.y.extents[0] = 7; }},
        {kInvalid, "bias has shape [63]", [](Run& r) { r.bias.extents[0] = 63; }},
        {kInvalid, "residual has shape [8, 1]", [](Run& r) { r.residual.extents[1] = 1; }},
        {kInvalid, "mask has shape [8, 8]", [](Run& r) { r.mask.extents[1] = 8; }},
        {kInvalid, "alpha has shape [2]", [](Run& r) { r.alpha.extents[0] = 2; }},
        {kInvalid, "the plan is for [64, 256]",
         [&](Run& r) { r.tensors.weight = narrow.weight.get(), r.x.extents[1] = 128; }},
        {kInvalid, "x has type bfloat16", [](Run& r) { r.x.dtype = tilewright::kBfloat16; }},
        {kInvalid, "y has type float32", [](Run& r) { r.y.dtype = tilewright::kFloat32; }},
        {kInvalid, "bias has type int32", [](Run& r) { r.bias.dtype = tilewright::kInt32; }},
        {kInvalid, "alpha has type float16", [](Run& r) { r.alpha.dtype = tilewright::kFloat16; }},
        {kInvalid, "x.dtype.lanes is 2", [](Run& r) { r.x.dtype.lanes = 2; }},
        {kInvalid, "x.device is cuda:", [&](Run& r) { r.x.device = elsewhere; }},
        {kInvalid, "y.device is", [&](Run& r) { r.y.device = on_gpu() ? tilewright::kCpu : elsewhere; }},
        {kInvalid, "bias.device is device type 0", [](Run& r) { r.bias.device.type = 0; }},
        {kUnsupported, "bias.device is device type 7", [](Run& r) { r.bias.device.type = 7; }},
        {kUnsupported, "bias has type code 17 of 4 bits", [](Run& r) { r.bias.dtype = {17, 4, 1}; }},
        {kUnsupported, "bias has type code 11 of 8 bits", [](Run& r) { r.bias.dtype = {11, 8, 1}; }},
        {kInvalid, "strides [32, 1]", [](Run& r) { r.y.steps[0] = 32; }},
        {kInvalid, "strides [64, 0]", [](Run& r) { r.y.steps[1] = 0; }},
        {kInvalid, "past 2^60", [](Run& r) { r.x.steps[0] = INT64_MAX; }},
        {kInvalid, "x.data is NULL", [](Run& r) { r.x.data = nullptr; }},
        {kInvalid, "y.data is not aligned", [](Run& r) { r.y.byte_offset = 1; }},
        {kInvalid, "y overlaps x", [](Run& r) { r.x.data = r.y.data, r.x.steps[0] = 0; }},
        {kInvalid, "y overlaps residual", [](Run& r) { r.residual.data = r.y.data, r.residual.byte_offset = 2; }},
        {kInvalid, "x is NULL", [](Run& r) { r.tensors.x = nullptr; }},
        {kInvalid, "rng is NULL", [](Run& r) { r.tensors.rng = nullptr; }},
        {kInvalid, "does not point to a tw_weight",
         [](Run& r) { r.tensors.weight = reinterpret_cast<const tw_weight*>(context()); }},
        {kInvalid, "launch.workspace_size", [](Run& r) { --r.launch.workspace_size; }},
        {kInvalid, "launch.workspace is NULL", [](Run& r) { r.launch.workspace = nullptr; }},
        {kInvalid, "launch.workspace overlaps", [](Run& r) { r.launch.workspace = r.y.data; }},
        {kInvalid, "tensors.struct_size is 0", [](Run& r) { r.tensors.struct_size = 0; }},
        {kInvalid, "launch.struct_size is 13", [](Run& r) { r.launch.struct_size = 13; }},
        {kUnsupported, "launch.flags is 4", [](Run& r) { r.launch.flags = 4; }},
        {kUnsupported, "tensors.flags is 1", [](Run& r) { r.tensors.flags = 1; }},
    };
    for (const Fault<Run>& fault : faults) {
      Run run{linear.tensors, linear.launch};
      fault.spoil(run);
      check_refused(fault.status, fault.words,
                    [&] { call(tw_linear_run, linear.plan.get(), &run.tensors, &run.launch); });
      CHECK(linear.y.untouched());
      CHECK(linear.mask->untouched());
    }
    CHECK(tw_linear_run(nullptr, &linear.tensors, &linear.launch, nullptr) == kInvalid);
    linear.run();
  }

  TEST_CASE("a run of batches with a dense weight") {
    const Layer layer = dense_layer({.n = 64, .k = 256, .batches = 3});
    const Layer packed({.n = 64, .k = 256});
    Linear linear(layer, {.batches = 3,
                          .m = 8,
                          .bias = Type::kF16,
                          .bias_per_batch = true,
                          .residual = Type::kF16,
                          .alpha = 2,
                          .mask = true});
    const Fault<DenseRun> faults[] = {
        {kInvalid, "both set", [&](DenseRun& r) { r.tensors.weight = packed.weight.get(); }},
        {kInvalid, "both NULL", [](DenseRun& r) { r.tensors.dense_weight = nullptr; }},
        {kInvalid, "the plan is for a dense_weight",
         [&](DenseRun& r) { r.tensors.weight = packed.weight.get(), r.tensors.dense_weight = nullptr; }},
        {kInvalid, "dense_weight has shape [2, 64, 256]", [](DenseRun& r) { r.dense.extents[0] = 2; }},
        {kInvalid, "dense_weight has shape [3]", [](DenseRun& r) { r.dense.ndim = 1; }},
        {kInvalid, "if x is [B, M, K]", [](DenseRun& r) { r.x.ndim = 2; }},
        {kInvalid, "the plan is for [64, 256]", [](DenseRun& r) { r.dense.extents[1] = 63; }},
        {kInvalid, "N of dense_weight is 0", [](DenseRun& r) { r.dense.extents[1] = 0; }},
        {kUnsupported, "the limit is 1048576", [](DenseRun& r) { r.dense.extents[2] = 1 << 21; }},
        {kInvalid, "dense_weight has type bfloat16", [](DenseRun& r) { r.dense.dtype = tilewright::kBfloat16; }},
        {kInvalid, "dense_weight has type int32", [](DenseRun& r) { r.dense.dtype = tilewright::kInt32; }},
        {kUnsupported, "dense_weight.device", [](DenseRun& r) { r.dense.device.type = 7; }},
        {kInvalid, "dense_weight.data is NULL", [](DenseRun& r) { r.dense.data = nullptr; }},
        {kInvalid, "y overlaps dense_weight", [](DenseRun& r) { r.y.data = r.dense.data; }},
        {kInvalid, "max_batches is 3", [](DenseRun& r) { r.x.extents[0] = r.dense.extents[0] = 4; }},
        {kInvalid, "y has shape [2, 8, 64]", [](DenseRun& r) { r.y.extents[0] = 2; }},
        {kInvalid, "strides [0, 64, 1]", [](DenseRun& r) { r.y.steps[0] = 0; }},
        {kInvalid, "bias has shape [2, 64]", [](DenseRun& r) { r.bias.extents[0] = 2; }},
        {kInvalid, "residual has shape [3, 8]", [](DenseRun& r) { r.residual.ndim = 2; }},
        {kInvalid, "mask has shape [1, 8, 64]", [](DenseRun& r) { r.mask.extents[0] = 1; }},
    };
    for (const Fault<DenseRun>& fault : faults) {
      DenseRun run{{linear.tensors, linear.launch}};
      fault.spoil(run);
      check_refused(fault.status, fault.words,
                    [&] { call(tw_linear_run, linear.plan.get(), &run.tensors, &run.launch); });
      CHECK(linear.y.untouched());
    }
    linear.run();
    check_refused(kInvalid, "an even number",
                  [] { check_linear(dense_layer({.n = 7, .k = 8}), {.epilogue = {.flags = TW_EPILOGUE_GATED}}); });
  }

  TEST_CASE("a plan") {
    const Layer layer({.n = 64, .k = 256});
    const Fault<Problem> faults[] = {
        {kInvalid, "max_m is 2", [](Problem& p) { p.attrs.max_m = 2; }},
        {kInvalid, "attrs.max_m is -1", [](Problem& p) { p.attrs.max_m = -1; }},
        {kUnsupported, "the limit is 1073741824", [](Problem& p) { p.attrs.max_m = int64_t{1} << 31; }},
        {kInvalid, "attrs.max_batches is -1", [](Problem& p) { p.attrs.max_batches = -1; }},
        {kUnsupported, "the limit of their product is 1073741824", [](Problem& p) { p.attrs.max_batches = 1 << 29; }},
        {kUnsupported, "attrs.compute is 99", [](Problem& p) { p.attrs.compute = 99; }},
        {kUnsupported, "attrs.family is 99", [](Problem& p) { p.attrs.family = 99; }},
        {kUnsupported, "attrs.flags is 2", [](Problem& p) { p.attrs.flags = 2; }},
        {kUnsupported, "epilogue.activation is 99", [](Problem& p) { p.epilogue.activation = 99; }},
        {kInvalid, "epilogue.dropout is 1.5", [](Problem& p) { p.epilogue.dropout = 1.5F; }},
        {kInvalid, "epilogue.dropout is nan", [](Problem& p) { p.epilogue.dropout = NAN; }},
        {kInvalid, "epilogue.leaky_slope", [](Problem& p) { p.epilogue.leaky_slope = 0.5F; }},
        {kInvalid, "epilogue.head_size is 7",
         [](Problem& p) { p.epilogue = {.bias_kind = TW_BIAS_PER_HEAD, .head_size = 7}; }},
        {kInvalid, "TW_WEIGHT_GATED", [](Problem& p) { p.epilogue.flags = TW_EPILOGUE_GATED; }},
    };
    for (const Fault<Problem>& fault : faults) {
      Problem problem{.m = 4};
      fault.spoil(problem);
      check_refused(fault.status, fault.words, [&] { const Linear linear(layer, problem); });
    }
    const Linear linear(layer, {.m = 4});
    check_refused(kInvalid, "m is 5", [&] { tilewright::kernel_info(linear.plan.get(), 5); });
    check_refused(kInvalid, "rank is 100000", [&] { tilewright::kernel_info(linear.plan.get(), 4, 100000); });
  }

  TEST_CASE("an import's arguments") {
    const Checkpoint checkpoint(Quantized({.n = 64, .k = 256, .zeros = Zeros::kInteger}), TW_FORMAT_GPTQ_V2);
    const Fault<Import> faults[] = {
        {kInvalid, "sources[0]: format is 0", [](Import& i) { i.source.format = 0; }},
        {kInvalid, "n is 0", [](Import& i) { i.source.n = 0; }},
        {kUnsupported, "the limit is 1048576", [](Import& i) { i.source.k = int64_t{1} << 21; }},
        {kInvalid, "codes has shape [64, 64]", [](Import& i) { i.codes.extents[0] = 64; }},  // As 8-bit codes have.
        {kInvalid, "codes has type uint8", [](Import& i) { i.codes.dtype = tilewright::kUint8; }},
        {kInvalid, "codes is NULL", [](Import& i) { i.source.codes = nullptr; }},
        {kInvalid, "scales has shape [2, 32]", [](Import& i) { i.scales.extents[1] = 32; }},
        {kInvalid, "scales.device", [](Import& i) { i.scales.device = {TW_DEVICE_CUDA, 99}; }},
        {kInvalid, "group_size is 64", [](Import& i) { i.source.group_size = 64; }},
        {kUnsupported, "group_size is 8", [](Import& i) { i.source.group_size = 8; }},
        {kInvalid, "k_count is 200", [](Import& i) { i.source.k_begin = 100, i.source.k_count = 200; }},
        {kInvalid, "a shard cannot be empty", [](Import& i) { i.source.n_begin = 32; }},
        {kInvalid, "no power of two",
         [](Import& i) { i.source.group_size = 0, i.source.k = 192, i.codes.extents[0] = 24; }},
        {kUnsupported, "format is 99", [](Import& i) { i.source.format = 99; }},
        {kUnsupported, "format is 98", [](Import& i) { i.source.format = 98, i.source.codes = nullptr; }},
        {kInvalid, "n_begin is 64", [](Import& i) { i.source.n_begin = 64; }},
        {kInvalid, "offsets is set", [](Import& i) { i.source.offsets = i.source.scales; }},
        {kInvalid, "gptq_writer", [](Import& i) { i.source.gptq_writer = TW_GPTQ_WRITER_AUTOGPTQ; }},
    };
    for (const Fault<Import>& fault : faults) {
      Import import{checkpoint.source};
      fault.spoil(import);
      check_refused(fault.status, fault.words, [&] { tilewright::create_weight(context(), import.source); });
    }
    tw_weight_source shard = checkpoint.source;
    shard.k_count = 128;
    shard.n_count = 3;
    check_refused(kInvalid, "sources[1]: it has 128 columns", [&] { concatenate({&checkpoint.source, &shard}); });
    check_refused(kInvalid, "even number of rows", [&] { concatenate({&shard}, TW_WEIGHT_GATED); });
  }

  TEST_CASE("an import onto its own source") {
    const Quantized q({.n = 64, .k = 256});
    Array codes(tilewright::kUint8, {q.n, q.k});
    codes.write(q.codes);
    Checkpoint checkpoint(q, TW_FORMAT_CODES);
    checkpoint.source.codes = codes.tensor();
    const tw_weight_source* source = &checkpoint.source;
    const auto attrs =
        sized<tw_weight_attrs>({.sources = &source, .source_count = 1, .memory = codes.data(), .memory_size = 1 << 14});
    check_refused(kInvalid, "attrs.memory overlaps", [&] { tilewright::create_weight(context(), attrs); });
    CHECK(codes.untouched());
  }

  TEST_CASE("dequantizing onto the packed weight") {
    const Checkpoint checkpoint(Quantized({.n = 64, .k = 256}), TW_FORMAT_CODES);
    const Array memory(tilewright::kFloat32, {64, 256});
    const tw_weight_source* source = &checkpoint.source;
    const tilewright::Weight weight = tilewright::create_weight(
        context(), sized<tw_weight_attrs>(
                       {.sources = &source, .source_count = 1, .memory = memory.data(), .memory_size = 1 << 16}));
    check_refused(kInvalid, on_gpu() ? "out.device" : "out overlaps weight",
                  [&] { call(tw_weight_dequantize, weight.get(), nullptr, memory.tensor()); });
  }

  TEST_CASE("an import's values") {
    const Array memory(tilewright::kUint8, {1 << 16});
    const Fault<Quantized> faults[] = {
        {kInvalid, "codes[69, 255] is 16", [](Quantized& q) { q.codes(69, 255) = 16; }},
        {kInvalid, "zeros[69, 1] is 16", [](Quantized& q) { q.zero_points(69, 1) = 16; }},
        {kInvalid, "row 69, group 1 is nan", [](Quantized& q) { q.scales(69, 1) = NAN; }},
        {kInvalid, "group_index[255] is 2", [](Quantized& q) { q.group_of[255] = 2; }},
        {kInvalid, "group_index[0] is -1", [](Quantized& q) { q.group_of[0] = -1; }},
    };
    for (const Fault<Quantized>& fault : faults) {
      Quantized q({.n = 70, .k = 256, .zeros = Zeros::kInteger, .act_order = true});
      fault.spoil(q);
      const Checkpoint checkpoint(q, TW_FORMAT_CODES);
      const tw_weight_source* source = &checkpoint.source;
      const auto attrs = sized<tw_weight_attrs>(
          {.sources = &source, .source_count = 1, .memory = memory.data(), .memory_size = 1 << 16});
      check_refused(fault.status, fault.words, [&] { tilewright::create_weight(context(), attrs); });
      CHECK(memory.untouched());
    }
  }
}

}  // namespace
}  // namespace test
