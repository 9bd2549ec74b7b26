// GPTQ. Version 1 stores each zero point minus 1, and its writers disagree on what that makes of a 0.
#include "weight/formats/readers.h"

namespace tw {
namespace {

constexpr int64_t kEnoughToJudge = 64;

// A 1 in each of a word's zeros.
uint32_t ones_of(int bits) { return bits == 4 ? 0x11111111 : 0x01010101; }

struct Survey {
  bool all_alike = true;    // Every zero is the one that a symmetric file of the other version holds.
  int64_t overwritten = 0;  // Zeros that follow a stored -1 in their word.
  int64_t first_group = 0;  // Where the first such -1 is.
  int64_t first_row = 0;
};

Survey survey(const Grid& words, int64_t n, int64_t groups, int bits, uint32_t suspect) {
  const int in_word = 32 / bits;
  Survey result;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < n; first += in_word) {
      const int count = static_cast<int>(std::min<int64_t>(in_word, n - first));
      const uint32_t used = ~uint32_t{0} >> (32 - bits * count);
      const auto word = words.at<uint32_t>(group, first / in_word);
      result.all_alike = result.all_alike && ((word ^ suspect * ones_of(bits)) & used) == 0;
      uint32_t full = ones_of(bits) & used >> bits;
      for (int bit = 0; bit < bits; ++bit) full &= word >> bit;
      if (full == 0) continue;
      const int position = __builtin_ctz(full) / bits;
      if (result.overwritten == 0) {
        result.first_group = group;
        result.first_row = first + position;
      }
      result.overwritten += count - 1 - position;
    }
  }
  return result;
}

// Reads qzeros, after checking that they mean what their label says.
std::function<int64_t(int64_t, int64_t)> read_gptq_zeros(const tw_weight_source& source, const Grid& words,
                                                         int64_t groups) {
  const bool v1 = source.format == TW_FORMAT_GPTQ_V1;
  const bool trusted = (source.flags & TW_SOURCE_TRUST_ZEROS) != 0;
  const int bits = bits_of(source);
  const int middle = 1 << (bits - 1);
  const uint32_t largest = 2 * middle - 1;
  const uint32_t suspect = v1 ? middle : middle - 1;
  constexpr const char* kWords[2][2] = {{"0x88888888", "0x77777777"}, {"0x80808080", "0x7F7F7F7F"}};
  const Survey found = survey(words, source.n, groups, bits, suspect);
  if (found.all_alike && source.n * groups >= kEnoughToJudge && !trusted) {
    invalid("zeros are all ", kWords[bits / 8][v1 ? 0 : 1], ", as in a symmetric checkpoint of the other version; use ",
            v1 ? "TW_FORMAT_GPTQ_V2" : "TW_FORMAT_GPTQ_V1", ", or TW_SOURCE_TRUST_ZEROS if every zero point is ",
            v1 ? middle + 1 : middle - 1);
  }
  if (v1 && found.overwritten > 0 && source.gptq_writer == TW_GPTQ_WRITER_UNKNOWN) {
    invalid("zeros holds a ", largest, " for group ", found.first_group, ", row ", found.first_row,
            ", which GPTQ v1 writers use in different ways; set gptq_writer to TW_GPTQ_WRITER_GPTQMODEL or "
            "TW_GPTQ_WRITER_AUTOGPTQ (see meta.quantizer in the checkpoint's config)");
  }
  if (source.gptq_writer == TW_GPTQ_WRITER_AUTOGPTQ && found.overwritten > 0 && !trusted) {
    invalid("AutoGPTQ overwrote ", found.overwritten, " of the zero points, the first after group ", found.first_group,
            ", row ", found.first_row,
            ", so those groups' weights are lost; quantize the model again, or set TW_SOURCE_TRUST_ZEROS to read "
            "these zero points as 0");
  }
  // AutoGPTQ took 1 from each zero. Adding to the whole word undoes GPTQModel's borrows.
  const uint32_t to_each = source.gptq_writer == TW_GPTQ_WRITER_AUTOGPTQ ? 1 : 0;
  const uint32_t to_word = v1 && to_each == 0 ? ones_of(bits) : 0;
  return [=, shift = bits == 4 ? 3 : 2](int64_t row, int64_t group) -> int64_t {
    return (((words.at<uint32_t>(group, row >> shift) + to_word) >> (row * bits % 32)) + to_each) & largest;
  };
}

}  // namespace

Checkpoint read_gptq(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const int bits = bits_of(source);
  const Grid codes =
      tensors.codes.grid(words_for(source.k, bits), source.n, bits == 4 ? "4-bit [K/8, N]" : "8-bit [K/4, N]");
  Checkpoint c = with_row_words(source, codes.transposed());
  if (const auto zeros = read_group_major(c, source, tensors)) c.zero = read_gptq_zeros(source, *zeros, c.groups);
  return c;
}

}  // namespace tw
