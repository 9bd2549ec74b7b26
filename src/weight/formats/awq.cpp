// AWQ's GEMM layout.
#include "weight/formats/readers.h"

namespace tw {

Checkpoint read_awq(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const Grid codes = tensors.codes.grid(source.k, words_for(source.n), "4-bit [K, N/8]");
  Checkpoint c;
  c.read_codes = [codes, k = source.k](const CodeWindow& window) { read_awq_words(codes, k, window); };
  if (const auto zeros = read_group_major(c, source, tensors)) {
    c.zero = [words = *zeros](int64_t row, int64_t group) {
      return nibble(words.at<uint32_t>(group, row / 8), awq_nibble(row % 8));
    };
  }
  return c;
}

}  // namespace tw
