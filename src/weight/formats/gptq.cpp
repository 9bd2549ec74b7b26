// GPTQ. Version 1 stores each zero point minus 1, and its writers disagree on what that makes of a 0.
#include "weight/formats/readers.h"

namespace tw {
namespace {

constexpr uint32_t kOnes = 0x11111111;
constexpr int64_t kEnoughToJudge = 64;

struct Survey {
  bool all_alike = true;    // Every nibble is the one that a symmetric file of the other version holds.
  int64_t overwritten = 0;  // Zeros that follow a stored 15 in their word.
  int64_t first_group = 0;  // Where the first such 15 is.
  int64_t first_row = 0;
};

Survey survey(const Grid& words, int64_t n, int64_t groups, uint32_t suspect) {
  Survey result;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < n; first += 8) {
      const int count = static_cast<int>(std::min<int64_t>(8, n - first));
      const uint32_t used = ~uint32_t{0} >> (32 - 4 * count);
      const auto word = words.at<uint32_t>(group, first / 8);
      result.all_alike = result.all_alike && ((word ^ suspect * kOnes) & used) == 0;
      const uint32_t fifteens = word & word >> 1 & word >> 2 & word >> 3 & kOnes & used >> 4;
      if (fifteens == 0) continue;
      const int position = __builtin_ctz(fifteens) / 4;
      if (result.overwritten == 0) {
        result.first_group = group;
        result.first_row = first + position;
      }
      result.overwritten += count - 1 - position;
    }
  }
  return result;
}

// Reads qzeros, [G, N/8], after checking that they mean what their label says.
std::function<int64_t(int64_t, int64_t)> read_gptq_zeros(const tw_weight_source& source, const Grid& words,
                                                         int64_t groups) {
  const bool v1 = source.format == TW_FORMAT_GPTQ_V1;
  const bool trusted = (source.flags & TW_SOURCE_TRUST_ZEROS) != 0;
  const Survey found = survey(words, source.n, groups, v1 ? 8 : 7);
  if (found.all_alike && source.n * groups >= kEnoughToJudge && !trusted) {
    invalid("zeros are all ", v1 ? "0x88888888" : "0x77777777",
            ", as in a symmetric checkpoint of the other version; use ", v1 ? "TW_FORMAT_GPTQ_V2" : "TW_FORMAT_GPTQ_V1",
            ", or TW_SOURCE_TRUST_ZEROS if every zero point is ", v1 ? 9 : 7);
  }
  if (v1 && found.overwritten > 0 && source.gptq_writer == TW_GPTQ_WRITER_UNKNOWN) {
    invalid("zeros holds a 15 for group ", found.first_group, ", row ", found.first_row,
            ", which GPTQ v1 writers use in different ways; set gptq_writer to TW_GPTQ_WRITER_GPTQMODEL or "
            "TW_GPTQ_WRITER_AUTOGPTQ (see meta.quantizer in the checkpoint's config)");
  }
  if (source.gptq_writer == TW_GPTQ_WRITER_AUTOGPTQ) {
    if (found.overwritten > 0 && !trusted) {
      invalid("AutoGPTQ overwrote ", found.overwritten, " of the zero points, the first after group ",
              found.first_group, ", row ", found.first_row,
              ", so those groups' weights are lost; quantize the model again, or set TW_SOURCE_TRUST_ZEROS to read "
              "these zero points as 0");
    }
    return [words](int64_t row, int64_t group) -> int64_t {
      return ((words.at<uint32_t>(group, row / 8) >> (row % 8 * 4)) + 1) & 15;
    };
  }
  // Adding to the whole word undoes GPTQModel's borrows.
  return [words, bias = v1 ? kOnes : 0](int64_t row, int64_t group) -> int64_t {
    return ((words.at<uint32_t>(group, row / 8) + bias) >> (row % 8 * 4)) & 15;
  };
}

}  // namespace

Checkpoint read_gptq(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const Grid codes = tensors.codes.grid(words_for(source.k), source.n, "4-bit [K/8, N]").transposed();
  Checkpoint c;
  c.read_codes = [codes](const CodeWindow& window) { read_row_words(codes, window); };
  if (const auto zeros = read_group_major(c, source, tensors)) c.zero = read_gptq_zeros(source, *zeros, c.groups);
  return c;
}

}  // namespace tw
