#include "check/trial.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "bench/numbers.h"

namespace tw::cli {
namespace {

using tilewright::call;

int64_t count_of(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

bool is_float(tw_dtype type) { return type.code == TW_TYPE_FLOAT || type.code == TW_TYPE_BFLOAT; }
Element half_of(tw_dtype type) { return type.code == TW_TYPE_FLOAT ? Element::kF16 : Element::kBf16; }

uint64_t to_bits(double value, tw_dtype type) {
  if (type.code == TW_TYPE_FLOAT8_E4M3) return encode(value, Element::kE4m3);
  if (!is_float(type)) return static_cast<int64_t>(std::floor(value));
  return type.bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : encode(value, half_of(type));
}

double from_bits(uint64_t bits, tw_dtype type) {
  if (!is_float(type)) return static_cast<double>(bits);
  return type.bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : decode(bits, half_of(type));
}

// Twice what the conformance tests allow an element, since both sides round.
double limit_of(tw_dtype type) {
  if (!is_float(type)) return 0;
  if (type.bits == 32) return 8e-5;
  return type.code == TW_TYPE_FLOAT ? 8e-3 : 4.8e-2;
}

double rms(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

}  // namespace

double difference(const Output& output, const Output& reference) {
  const std::span wanted(reference.values);
  const double whole = rms(wanted);
  double largest = 0;
  for (int64_t row = 0; row < std::ssize(wanted); row += reference.columns) {
    const double typical = std::max(whole, rms(wanted.subspan(row, reference.columns)));
    for (int64_t i = row; i < row + reference.columns; ++i) {
      const double relative = std::abs(output.values[i] - wanted[i]) / (std::abs(wanted[i]) + typical);
      if (!std::isfinite(relative)) return INFINITY;
      largest = std::max(largest, relative);
    }
  }
  return largest;
}

Trial::Trial(const tw_context* context, bool replayed)
    : context_(context), replayed_(replayed), stream_(tilewright::create_stream(context)) {}

void Trial::copy(void* to, const void* from, uint64_t size) const {
  call(tw_memory_copy, context_, to, from, size, stream_.get());
  call(tw_stream_synchronize, context_, stream_.get());
}

void* Trial::poisoned(uint64_t size) {
  constexpr uint8_t kPoison = 0xFF;
  void* memory = keep(tilewright::allocate(context_, size));
  call(tw_memory_fill, context_, memory, &kPoison, 1, size, stream_.get());
  return memory;
}

const tw_tensor* Trial::view(const void* data, tw_dtype type, Shape shape, Shape strides) {
  if (rows_ == 0) rows_ = shape.front();
  const tw_device device = tilewright::info(context_).device;
  return keep(std::make_unique<tilewright::Tensor>(data, device, type, std::move(shape), std::move(strides)))->get();
}

const tw_tensor* Trial::raw(tw_dtype type, Shape shape, std::span<const uint8_t> bytes) {
  void* memory = keep(tilewright::allocate(context_, bytes.size()));
  copy(memory, bytes.data(), bytes.size());
  return view(memory, type, std::move(shape));
}

const tw_tensor* Trial::generated(tw_dtype type, Shape shape, const std::function<double(int64_t)>& value) {
  const int64_t count = count_of(shape);
  const int size = type.bits / 8;
  std::vector<uint8_t> bytes(count * size);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = to_bits(value(i), type);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return raw(type, std::move(shape), bytes);
}

const tw_tensor* Trial::normal(tw_dtype type, Shape shape, double deviation) {
  std::normal_distribution<float> distribution;
  return generated(type, std::move(shape), [&](int64_t) { return deviation * distribution(random_); });
}

const tw_tensor* Trial::uniform(tw_dtype type, Shape shape, double low, double high) {
  return generated(type, std::move(shape),
                   [&](int64_t) { return low + (high - low) * 0x1p-32 * static_cast<double>(random_()); });
}

const tw_tensor* Trial::list(tw_dtype type, const std::vector<double>& values) {
  return generated(type, {std::ssize(values)}, [&](int64_t i) { return values[i]; });
}

const tw_tensor* Trial::scattered(Shape shape, int64_t step) {
  const int64_t count = count_of(shape);
  return generated(tilewright::kInt32, std::move(shape),
                   [&](int64_t i) { return static_cast<double>(i * step % count); });
}

const tw_tensor* Trial::transposed(const tw_tensor* matrix) {
  return view(matrix->data, matrix->dtype, {matrix->shape[1], matrix->shape[0]}, {1, matrix->shape[1]});
}

const tw_tensor* Trial::output(tw_dtype type, Shape shape) {
  const void* memory = poisoned(count_of(shape) * type.bits / 8);
  return updated(view(memory, type, std::move(shape)));
}

const tw_tensor* Trial::updated(const tw_tensor* tensor) { return compared_.emplace_back(tensor); }

void Trial::run(const tw_plan* plan, const std::function<void(const tw_launch*)>& enqueue) {
  const tw_plan_info info = tilewright::info(plan);
  kernel_ = tilewright::kernel_info(plan, std::min(rows_, info.max_m)).name;
  const auto launch = tilewright::sized<tw_launch>({.flags = replayed_ ? uint32_t{TW_LAUNCH_OVERLAP} : 0,
                                                    .stream = stream_.get(),
                                                    .workspace = poisoned(info.workspace_size),
                                                    .workspace_size = info.workspace_size});
  if (replayed_) {
    call(tw_graph_launch, keep(tilewright::capture(context_, stream_.get(), [&] { enqueue(&launch); })), stream_.get());
  } else {
    enqueue(&launch);
  }
  call(tw_stream_synchronize, context_, stream_.get());
}

std::vector<Output> Trial::outputs() const {
  double limit = 0;
  for (const tw_tensor* tensor : compared_) limit = std::max(limit, factor_ * limit_of(tensor->dtype));
  std::vector<Output> outputs;
  for (const tw_tensor* tensor : compared_) {
    const std::span shape(tensor->shape, tensor->ndim);
    const int size = tensor->dtype.bits / 8;
    std::vector<uint8_t> bytes(count_of(shape) * size);
    copy(bytes.data(), tensor->data, bytes.size());
    Output output{.columns = shape.back(), .limit = is_float(tensor->dtype) ? limit : 0};
    for (size_t at = 0; at < bytes.size(); at += size) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[at], size);
      output.values.push_back(from_bits(bits, tensor->dtype));
    }
    outputs.push_back(std::move(output));
  }
  return outputs;
}

}  // namespace tw::cli
