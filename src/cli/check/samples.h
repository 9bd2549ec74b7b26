// The table of what `tw check` runs. A sample names an operation, gives its attrs, and makes its tensors.
#pragma once

#include <type_traits>

#include "check/trial.h"

namespace tw::cli {

struct Sample {
  std::string operation;
  std::string variant;
  std::function<void(Trial&)> run;
  bool is_optional = false;  // The header lets a plugin refuse it.
};

class Samples {
 public:
  template <typename Attrs, typename Tensors>
  Sample& add(const char* operation,
              tw_status (*plan)(const tw_context*, const Attrs*, const Tensors*, tw_plan**, tw_error*),
              tw_status (*run)(const tw_plan*, const Tensors*, const tw_launch*, tw_error*), std::string variant,
              const std::type_identity_t<Attrs>& attrs, std::type_identity_t<std::function<Tensors(Trial&)>> make) {
    const auto plan_and_run = [plan, run, attrs, make = std::move(make)](Trial& trial) {
      const Tensors tensors = tilewright::sized(make(trial));
      const tw_plan* planned = trial.keep(tilewright::plan(plan, trial.context(), tilewright::sized(attrs), tensors));
      trial.run(planned, [&](const tw_launch* launch) { tilewright::call(run, planned, &tensors, launch); });
    };
    return all_.emplace_back(Sample{operation, std::move(variant), plan_and_run});
  }

  [[nodiscard]] const std::vector<Sample>& all() const { return all_; }

 private:
  std::vector<Sample> all_;
};

// The first three arguments of Samples::add.
#define TW_OPERATION(name) #name, tw_##name##_plan, tw_##name##_run

void add_products(Samples& samples);
void add_sequence_layers(Samples& samples);
void add_row_operations(Samples& samples);

}  // namespace tw::cli
