// A 4-bit layer on the best device, through the C++ wrapper.
#include <iostream>
#include <tilewright/tilewright.hpp>
#include <vector>

namespace tw = tilewright;

namespace {

constexpr int64_t kN = 2;
constexpr int64_t kK = 32;

tw::Weight import_weight(const tw_context* context) {
  // The rows are 0.5 x (12 - 8) and -0.5 x (12 - 8).
  const std::vector<uint8_t> codes(kN * kK, 12);
  const std::vector<float> scales{0.5F, -0.5F};
  const tw::Tensor code_view(codes.data(), tw::kCpu, tw::kUint8, {kN, kK});
  const tw::Tensor scale_view(scales.data(), tw::kCpu, tw::kFloat32, {kN, 1});
  auto source = tw::sized<tw_weight_source>();
  source.format = TW_FORMAT_CODES;
  source.n = kN;
  source.k = kK;
  source.codes = code_view.get();
  source.scales = scale_view.get();
  return tw::create_weight(context, source);
}

std::vector<float> multiply(const tw_context* context, const tw_weight* weight, const std::vector<float>& x) {
  std::vector<float> y(kN);
  const tw::Memory x_memory = tw::allocate(context, kK * sizeof(float));
  const tw::Memory y_memory = tw::allocate(context, kN * sizeof(float));
  const tw::Tensor x_view(x_memory.get(), tw::info(context).device, tw::kFloat32, {1, kK});
  const tw::Tensor y_view(y_memory.get(), tw::info(context).device, tw::kFloat32, {1, kN});
  auto tensors = tw::sized<tw_linear_tensors>();
  tensors.x = x_view.get();
  tensors.weight = weight;
  tensors.y = y_view.get();
  const tw::Plan plan = tw::plan(tw_linear_plan, context, tw::sized<tw_linear_attrs>(), tensors);

  auto launch = tw::sized<tw_launch>();
  launch.workspace_size = tw::info(plan.get()).workspace_size;
  const tw::Memory workspace = tw::allocate(context, launch.workspace_size);
  launch.workspace = workspace.get();
  tw::call(tw_memory_copy, context, x_memory.get(), x.data(), kK * sizeof(float), launch.stream);
  tw::call(tw_linear_run, plan.get(), &tensors, &launch);
  tw::call(tw_memory_copy, context, y.data(), y_memory.get(), kN * sizeof(float), launch.stream);
  tw::call(tw_stream_synchronize, context, launch.stream);
  return y;
}

}  // namespace

int main() {
  try {
    const tw::Context context = tw::create_context();
    const tw::Weight weight = import_weight(context.get());
    const std::vector<float> y = multiply(context.get(), weight.get(), std::vector<float>(kK, 1));
    std::cout << tw::info(context.get()).plugin << ": [" << y[0] << ", " << y[1] << "]\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
