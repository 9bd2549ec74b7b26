// Stands in for libFuzzer, with random inputs that TW_TEST_SEED decides.
#include <cstdlib>
#include <iostream>
#include <random>

#include "fuzz/entry.h"
#include "fuzz/scene.h"

int main() {
  constexpr int kInputs = 10000;
  const char* given = std::getenv("TW_TEST_SEED");
  const uint64_t seed = given != nullptr ? std::strtoull(given, nullptr, 10) : 1;
  std::cout << "TW_TEST_SEED=" << seed << '\n' << std::flush;
  std::mt19937_64 random(seed);
  uint64_t input[128];
  for (int i = 0; i < kInputs; ++i) {
    for (uint64_t& word : input) word = random();
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input), sizeof input);
  }
  const auto [accepted, refused] = fuzz::tally();
  std::cout << accepted << " calls accepted, " << refused << " refused\n";
  // A target that has fallen behind the library ends on one side.
  return accepted > kInputs / 2 && refused > kInputs / 20 ? EXIT_SUCCESS : EXIT_FAILURE;
}
