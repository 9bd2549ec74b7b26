#include "bench/options.h"

#include <tilewright/tilewright.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>
#include <sstream>

#include "commands.h"
#include "text.h"

namespace tw::cli {
namespace {

constexpr Op kOps[] = {
    {.name = "cublas_fp16",
     .summary = "the baseline: cuBLASLt on dense FP16 weights",
     .kind = Op::Kind::kBaseline,
     .dense = true},
    {.name = "w4a16", .summary = "FP16, groups of 128, zero point 8"},
    {.name = "w4a16_overlap", .summary = "the same with TW_LAUNCH_OVERLAP", .usual_shapes = "1,16", .overlap = true},
    {.name = "w4a16_general",
     .summary = "BF16, groups of 32, asymmetric zeros",
     .usual_shapes = "1,16,1024",
     .type = Element::kBf16,
     .group_size = 32,
     .asymmetric = true},
    {.name = "w4a16_fused",
     .summary = "w4a16 with bias, GELU (tanh) and a residual",
     .usual_shapes = "1,4096",
     .fused = true},
    {.name = "w4a8", .summary = "the weights of w4a16 in mode a8, from INT8 activations", .mode = Op::Mode::kA8},
    {.name = "w4a8_from_fp16",
     .summary = "the same from FP16, quantized in each call",
     .usual_shapes = "1,1024",
     .mode = Op::Mode::kA8FromFloats},
    {.name = "w4a16_ortho",
     .summary = "w4a16 with a 0.5% Ortho stream",
     .usual_shapes = "1,16,128,1024,4096",
     .ortho = Op::Ortho::kEven},
    {.name = "w4a16_ortho_skewed",
     .summary = "the same, crowded into a few rows and columns",
     .usual_shapes = "1,1024",
     .ortho = Op::Ortho::kSkewed},
    {.name = "w4a16_ortho_off",
     .summary = "w4a16_ortho at ortho_alpha = 0",
     .usual_shapes = "1",
     .ortho = Op::Ortho::kOff},
    {.name = "w4a8_ortho",
     .summary = "w4a8 with a 0.5% Ortho stream",
     .usual_shapes = "1,16,1024,4096",
     .mode = Op::Mode::kA8,
     .ortho = Op::Ortho::kEven},
    {.name = "mxfp4",
     .summary = "MXFP4, by BF16",
     .usual_shapes = "1,16,128,4096",
     .format = TW_FORMAT_MXFP4,
     .type = Element::kBf16},
    {.name = "nvfp4",
     .summary = "NVFP4, by BF16",
     .usual_shapes = "1,16,128,4096",
     .format = TW_FORMAT_NVFP4,
     .type = Element::kBf16},
    {.name = "q4_k", .summary = "GGUF's Q4_K, by FP16", .usual_shapes = "1,16,128,4096", .format = TW_FORMAT_GGUF_Q4_K},
    {.name = "q6_k", .summary = "GGUF's Q6_K, by FP16", .usual_shapes = "1,16,4096", .format = TW_FORMAT_GGUF_Q6_K},
    {.name = "q8_0", .summary = "GGUF's Q8_0, by FP16", .usual_shapes = "1,16,4096", .format = TW_FORMAT_GGUF_Q8_0},
    {.name = "nf4", .summary = "NF4, by FP16", .usual_shapes = "1,16,4096", .format = TW_FORMAT_NF4},
    {.name = "fp8_a16",
     .summary = "FP8 with a scale for each row, by BF16",
     .usual_shapes = "1,16,128,4096",
     .format = TW_FORMAT_FP8,
     .type = Element::kBf16},
    {.name = "fp8_a8",
     .summary = "FP8 with 128 x 128 scales, by FP8 with a scale for each 128 columns",
     .usual_shapes = "16,1024,4096",
     .format = TW_FORMAT_FP8,
     .mode = Op::Mode::kFp8Blocks,
     .type = Element::kBf16},
    {.name = "fp8_a8_tokens",
     .summary = "FP8 with a scale for each row, by FP8 with one for each token",
     .usual_shapes = "16,4096",
     .format = TW_FORMAT_FP8,
     .mode = Op::Mode::kFp8,
     .type = Element::kBf16},
    {.name = "dense", .summary = "dense FP16 weights", .dense = true},
    {.name = "dense_fused",
     .summary = "the same with bias, GELU (tanh), dropout 0.1 and a residual",
     .usual_shapes = "4096",
     .dense = true,
     .fused = true,
     .dropout = 0.1F},
    {.name = "w4a16_sm80", .summary = "w4a16 on the sm_80 plugin", .usual_shapes = "1,16,128,1024", .plugin = "sm_80"},
    {.name = "wmma", .summary = "w4a16 on the wmma family", .usual_shapes = "1024", .family = TW_FAMILY_WMMA},
    {.name = "wmma_a8",
     .summary = "w4a8 on the wmma family",
     .usual_shapes = "1024",
     .family = TW_FAMILY_WMMA,
     .mode = Op::Mode::kA8},
    {.name = "standard", .summary = "w4a16 without tensor cores", .usual_shapes = "1024", .family = TW_FAMILY_STANDARD},
    {.name = "epilogue",
     .summary = "alone, in FP16: bias, GELU (tanh), dropout 0.1 and a residual",
     .usual_shapes = "8192x4096,16384x8192",
     .kind = Op::Kind::kEpilogue,
     .dropout = 0.1F},
    {.name = "epilogue_backward",
     .summary = "its gradients of x and of the bias",
     .usual_shapes = "8192x4096",
     .kind = Op::Kind::kEpilogueBackward,
     .dropout = 0.1F},
    {.name = "transpose",
     .summary = "tw_copy of an FP16 matrix",
     .usual_shapes = "8192x4096,16384x8192",
     .kind = Op::Kind::kTranspose},
    {.name = "kv_write_nhd",
     .summary = "FP16 tokens of 8 heads of 128, into blocks of 16",
     .usual_shapes = "1,64,8192",
     .kind = Op::Kind::kKvWrite,
     .kv_layout = TW_KV_NHD},
    {.name = "kv_write_split",
     .summary = "the same in the split layout",
     .usual_shapes = "1,64,8192",
     .kind = Op::Kind::kKvWrite,
     .kv_layout = TW_KV_SPLIT},
    {.name = "attention",
     .summary = "causal, in FP16: 32 query heads and 8 of the caches, of 128, in shuffled pages of 16",
     .usual_shapes = "1x1x4096,16x1x4096,64x1x2048,1x1x65536,4x2048x2048,1x8192x8192",
     .kind = Op::Kind::kAttention},
    {.name = "attention_fp8",
     .summary = "the same with an E4M3 cache",
     .usual_shapes = "16x1x4096,1x8192x8192",
     .kind = Op::Kind::kAttention,
     .has_fp8_cache = true},
    {.name = "attention_split",
     .summary = "attention in the split layout",
     .usual_shapes = "16x1x4096,1x4096x4096",
     .kind = Op::Kind::kAttention,
     .kv_layout = TW_KV_SPLIT},
    {.name = "attention_d512",
     .summary = "attention with 16 query heads and 2 of the caches, of 512",
     .usual_shapes = "16x1x4096",
     .kind = Op::Kind::kAttention,
     .query_heads = 16,
     .heads = 2,
     .head_size = 512},
    {.name = "mla16",
     .summary = "attention in BF16 with 16 query heads, and keys of 576 whose first 512 are the values",
     .usual_shapes = "64x1x2048,1x1x65536",
     .kind = Op::Kind::kAttention,
     .type = Element::kBf16,
     .query_heads = 16,
     .heads = 1,
     .head_size = 576,
     .latent_size = 512},
    {.name = "mla128",
     .summary = "the same with 128 query heads",
     .usual_shapes = "64x1x2048",
     .kind = Op::Kind::kAttention,
     .type = Element::kBf16,
     .query_heads = 128,
     .heads = 1,
     .head_size = 576,
     .latent_size = 512},
    {.name = "attention_ragged", .summary = "attention on four uneven batches", .kind = Op::Kind::kRaggedAttention},
    {.name = "attention_mixed",
     .summary = "attention on 50 random batches, and on each one's decodes made even and its prefills alone",
     .kind = Op::Kind::kMixedAttention},
    {.name = "moe",
     .summary = "a layer of experts of Qwen3-30B, Mixtral and gpt-oss-20b, in BF16, on even routes",
     .usual_shapes = "1,16,64,256,1024,4096",
     .kind = Op::Kind::kExperts,
     .type = Element::kBf16},
    {.name = "moe_zipf",
     .summary = "the same on routes that follow Zipf's law",
     .usual_shapes = "16,64,256,1024,4096",
     .kind = Op::Kind::kExperts,
     .type = Element::kBf16,
     .has_zipf_routes = true},
    {.name = "moe_a8",
     .summary = "moe on the INT4 models, in mode a8",
     .usual_shapes = "1,256,4096",
     .kind = Op::Kind::kExperts,
     .mode = Op::Mode::kA8FromFloats,
     .type = Element::kBf16},
    {.name = "decoder",
     .summary = "one step of a model shaped like Llama-3 8B, with the weights of w4a16 and an FP16 head",
     .usual_shapes = "1x1024,16x1024",
     .kind = Op::Kind::kDecoder},
    {.name = "delta_net",
     .summary = "BATCHxTOKENS: the gated delta rule in BF16, with 16 key and 32 value heads of 128",
     .usual_shapes = "1x1,64x1,1x8192,4x2048",
     .kind = Op::Kind::kDeltaNet,
     .type = Element::kBf16},
    {.name = "sample",
     .summary = "ROWSxVOCABULARY: FP32 logits, at a temperature of 0.7 and top-p 0.9",
     .usual_shapes = "1x151936,64x151936",
     .kind = Op::Kind::kSample},
    {.name = "import", .summary = "tw_weight_create from GPTQ tensors in host memory", .kind = Op::Kind::kImport},
};

// (N, K) of Llama-3 8B, then 70B.
constexpr int64_t kLayers[][2] = {{6144, 4096},  {4096, 4096}, {28672, 4096}, {4096, 14336},
                                  {10240, 8192}, {8192, 8192}, {57344, 8192}, {8192, 28672}};
constexpr int64_t kMaxExtent = int64_t{1} << 20;

std::vector<std::string> split(const std::string& list, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(list + separator);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

template <typename T>
T number(const std::string& word, T low, T high, const std::string& what) {
  T value{};
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (problem == std::errc{} && end == word.data() + word.size() && value >= low && value <= high) return value;
  throw UsageError(text(what, " has \"", word, "\"; expected a number from ", low, " to ", high));
}

void add_case(std::vector<LayerShape>& layers, int64_t m, int64_t n, int64_t k) {
  auto layer = std::ranges::find_if(layers, [&](const LayerShape& known) { return known.n == n && known.k == k; });
  if (layer == layers.end()) layer = layers.insert(layer, {n, k, {}});
  const auto place = std::ranges::lower_bound(layer->rows, m);
  if (place == layer->rows.end() || *place != m) layer->rows.insert(place, m);
}

std::vector<int64_t> read_shape(const std::string& shape) {
  std::vector<int64_t> extents;
  for (const std::string& part : split(shape, 'x')) extents.push_back(number<int64_t>(part, 1, kMaxExtent, "--shape"));
  if (extents.size() > 3) throw UsageError(text("--shape is \"", shape, "\"; expected M, MxN or MxNxK"));
  return extents;
}

void add_shapes(BenchOptions& options, const std::string& list, bool on_gpu) {
  for (const std::string& shape : split(list, ',')) {
    const std::vector<int64_t>& extents = options.shapes.emplace_back(read_shape(shape));
    if (extents.size() == 3) add_case(options.layers, extents[0], extents[1], extents[2]);
    if (extents.size() != 1) continue;
    for (const auto& [n, k] : std::span(kLayers).first(on_gpu ? std::size(kLayers) : 2))
      add_case(options.layers, extents[0], n, k);
  }
}

// What follows the option's "=", or else the next argument, to which `i` then moves.
std::string take_value(std::span<const std::string> arguments, size_t& i) {
  const std::string& option = arguments[i];
  std::string value;
  if (const size_t equals = option.find('='); equals != std::string::npos) {
    value = option.substr(equals + 1);
  } else if (i + 1 < arguments.size()) {
    value = arguments[++i];
  }
  if (value.empty()) throw UsageError(option + " needs a value");
  return value;
}

std::vector<Op> choose_ops(std::set<std::string> names, bool on_gpu, bool usual_shapes) {
  for (const char* name : {kOps[0].name, "all"}) {
    if (!on_gpu && names.contains(name)) throw UsageError(text("--op ", name, " needs a GPU"));
  }
  const bool usual = names.empty();
  const bool all = names.erase("all") != 0;
  std::vector<Op> ops;
  for (const Op& op : kOps) {
    const bool named = names.erase(op.name) != 0;
    const bool by_default = op.family == TW_FAMILY_DEFAULT && op.plugin == nullptr && op.format == 0 &&
                            op.kind < Op::Kind::kExperts && (on_gpu || (op.kind != Op::Kind::kBaseline && !op.overlap));
    const bool misreads_shapes = !usual_shapes && op.kind >= Op::Kind::kAttention;
    if (named || (!misreads_shapes && (all || (usual && by_default)))) ops.push_back(op);
  }
  if (!names.empty()) throw UsageError(text("there is no op \"", *names.begin(), "\""));
  if (on_gpu && ops.front().kind == Op::Kind::kLinear) ops.insert(ops.begin(), kOps[0]);
  return ops;
}

void check_attention_case(const std::vector<int64_t>& extents) {
  if (extents[1] > extents[2])
    throw UsageError(text("--shape has ", extents[1], " queries for attention, but a context of only ", extents[2]));
}

void check_cases(const BenchOptions& options, const Op& op, bool is_named) {
  if (op.has_named_cases()) return;
  if (!options.only.empty() && op.kind != Op::Kind::kExperts)
    throw UsageError(text("--only does not apply to ", op.name, ", whose cases have no names"));
  if (is_named && (op.has_own_cases() ? options.own_cases(op).empty() : options.layers.empty())) {
    throw UsageError(
        text("--shape has no case for ", op.name, ", which takes one such as ", split(op.usual_shapes, ',')[0]));
  }
  if (op.kind == Op::Kind::kAttention) std::ranges::for_each(options.own_cases(op), check_attention_case);
}

}  // namespace

std::string bench_usage() {
  std::string usage =
      "Options of tw bench, which runs on the default device (TW_PLUGIN=cpu picks the CPU):\n"
      "  --shape LIST   cases: MxNxK for a layer; M for the Llama-3 layers, and the tokens of a KV write or of "
      "experts;\n"
      "                 MxN for an epilogue or a transpose; if they are named, BATCHxQUERIESxCONTEXT for attention "
      "and\n"
      "                 BATCHxCONTEXT for the decoder (default: each op's own; on a CPU 1,16,256,1024x4096, two "
      "layers)\n"
      "  --only NAME    one model of the experts, or one batch of attention_ragged or attention_mixed\n"
      "  --csv FILE     also writes the times there, as op,case,us\n"
      "  --kernels N    times the N best candidates of each case, by name\n"
      "  --idle FACTOR  scales the pause that lets a GPU cool before each case (default: 1)\n"
      "  --op LIST      all, or some of these (default: those on the default plugin and family); a GPU adds the "
      "first\n";
  for (const Op& op : kOps)
    usage += text("      ", op.name, std::string(20 - std::strlen(op.name), ' '), op.summary, "\n");
  return usage;
}

LayerShape BenchOptions::cases(const Op& op, LayerShape layer) const {
  if (!usual_shapes) return layer;
  layer.rows.clear();
  for (const std::string& m : split(op.usual_shapes, ',')) layer.rows.push_back(std::stoll(m));
  return layer;
}

std::vector<std::vector<int64_t>> BenchOptions::own_cases(const Op& op) const {
  std::vector<std::vector<int64_t>> usual;
  for (const std::string& shape : split(op.usual_shapes, ',')) usual.push_back(read_shape(shape));
  if (usual_shapes) return usual;
  std::vector<std::vector<int64_t>> own = shapes;
  std::erase_if(own, [&](const std::vector<int64_t>& extents) { return extents.size() != usual[0].size(); });
  return own;
}

BenchOptions parse_options(std::span<const std::string> arguments, bool on_gpu) {
  BenchOptions options;
  std::set<std::string> ops;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string option = arguments[i].substr(0, arguments[i].find('='));
    const auto value = [&] { return take_value(arguments, i); };
    if (option == "--op") {
      for (const std::string& name : split(value(), ',')) ops.insert(name);
    } else if (option == "--shape") {
      add_shapes(options, value(), on_gpu);
    } else if (option == "--only") {
      options.only = value();
    } else if (option == "--csv") {
      options.csv = value();
    } else if (option == "--kernels") {
      options.kernels = number<int64_t>(value(), 1, 100000, option);
    } else if (option == "--idle") {
      options.idle = number<double>(value(), 0, 100, option);
    } else {
      throw UsageError(text("bench has no option \"", option, "\""));
    }
  }
  if (options.shapes.empty()) {
    options.usual_shapes = on_gpu;
    add_shapes(options, on_gpu ? Op{}.usual_shapes : "1,16,256,1024x4096", on_gpu);
  }
  options.ops = choose_ops(ops, on_gpu, options.usual_shapes);
  for (const Op& op : options.ops) check_cases(options, op, ops.contains(op.name));
  return options;
}

}  // namespace tw::cli
