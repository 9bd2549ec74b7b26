#include "weight/ortho_packer.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <tuple>

namespace tw {
namespace {

CellHeader::Band describe_band(int first, int end, int cell_words) {
  constexpr int kLanes = 32;
  constexpr uint16_t kNothing = offsetof(CellHeader, nothing);
  if (end == first) return {kNothing, kNothing};
  if (end - first > kLanes || end > cell_words) return {CellHeader::Band::kCrowded, kNothing};
  return {static_cast<uint16_t>(4 * first), static_cast<uint16_t>(4 * (end - 1))};
}

}  // namespace

CellPacker::CellPacker(const Csr& matrix, const WeightLayout& weight, const std::vector<int32_t>& column_map,
                       ThreadPool& pool)
    : matrix_(matrix), weight_(weight), packed_columns_(weight.k), layout_{weight.row_blocks(), weight.slabs()} {
  for (int column = 0; column < weight.packed_k; ++column) {
    if (column_map[column] >= 0) packed_columns_[column_map[column]] = column;
  }
  std::vector<uint16_t> counts(int64_t{layout_.row_blocks} * layout_.slabs);
  std::vector<OrthoLayout> found(layout_.row_blocks);
  pool.for_each(layout_.row_blocks, [&](int64_t block) {
    OrthoLayout own;
    for (const Entry& entry : read_block(static_cast<int>(block))) {
      ++counts[block * layout_.slabs + entry.band() / kSlabBands];
      own.largest = std::max(own.largest, std::abs(entry.value));
      own.has_tails = own.has_tails || (bits_as<uint32_t>(entry.value) & OrthoEntry::kPositionMask) != 0;
    }
    found[block] = own;
  });
  for (const OrthoLayout& own : found) {
    layout_.largest = std::max(layout_.largest, own.largest);
    layout_.has_tails = layout_.has_tails || own.has_tails;
  }
  size_cells(counts);
}

// Kernels fetch whole cells, and wait for what overflows. So cells hold everything, unless a few are far fuller.
void CellPacker::size_cells(const std::vector<uint16_t>& counts) {
  const int64_t mean = std::accumulate(counts.begin(), counts.end(), int64_t{0}) / std::ssize(counts);
  const auto wanted = static_cast<int>(std::min<int64_t>(std::ranges::max(counts), 4 * mean + 24));
  layout_.cell_words = std::min(round_up(kCellHeaderWords + wanted, 4), kMaxCellWords);
  for (int64_t cell = 0; cell < std::ssize(counts); ++cell) {
    if (cell % layout_.slabs == 0) overflow_starts_.push_back(layout_.overflow_words);
    layout_.overflow_words += std::max(kCellHeaderWords + counts[cell] - layout_.cell_words, 0);
  }
}

std::vector<CellPacker::Entry> CellPacker::read_block(int block) const {
  std::vector<Entry> entries;
  for (int row = 0; row < std::min(kSlabRows, weight_.n - block * kSlabRows); ++row) {
    const int source = weight_.source_row(block * kSlabRows + row);
    const int64_t start = matrix_.row_start(source);
    // K + 1 entries already hold a column twice, which is refused below.
    const int64_t end = std::min(matrix_.row_start(source + 1), start + weight_.k + 1);
    for (int64_t i = start; i < end; ++i) {
      const int column = packed_columns_[matrix_.column(i, source)];
      const uint32_t band = column / kSlabColumns * kSlabBands + row / kBandRows;
      entries.push_back(
          {band * (OrthoEntry::kPositionMask + 1) + OrthoEntry::position_of(row % kBandRows, column % kSlabColumns),
           static_cast<uint32_t>(i), matrix_.value(i, source)});
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return uint64_t{entry.place} << 32 | entry.index; });
  if (const auto twice = std::ranges::adjacent_find(entries, {}, &Entry::place); twice != entries.end()) {
    const int row =
        weight_.source_row(block * kSlabRows + twice->band() % kSlabBands * kBandRows + OrthoEntry{twice->place}.row());
    invalid("columns[", twice[1].index, "], in row ", row, ", is ", matrix_.column(twice->index, row),
            ", as is columns[", twice->index, "]; add such entries up");
  }
  std::erase_if(entries, [](const Entry& entry) { return entry.value == 0; });
  return entries;
}

void CellPacker::pack_block(int block, uint32_t* words) const {
  auto* maxima = reinterpret_cast<float*>(words + layout_.maxima_word()) + int64_t{block} * kSlabRows;
  auto* tails = reinterpret_cast<uint16_t*>(words + layout_.tails_word());
  const std::vector<Entry> entries = read_block(block);
  auto entry = entries.begin();
  int32_t overflow = overflow_starts_[block];
  for (int slab = 0; slab < layout_.slabs; ++slab) {
    const int64_t cell = (int64_t{block} * layout_.slabs + slab) * layout_.cell_words;
    CellHeader header{.overflow = static_cast<uint32_t>(overflow - layout_.cell_words)};
    int index = kCellHeaderWords;
    for (int band = 0; band < kSlabBands; ++band) {
      const int first = index;
      for (; entry != entries.end() && entry->band() == slab * kSlabBands + band; ++entry, ++index) {
        const int64_t word = index < layout_.cell_words ? cell + index : layout_.overflow_word() + overflow++;
        const auto bits = bits_as<uint32_t>(entry->value);
        words[word] = (bits & ~OrthoEntry::kPositionMask) | (entry->place & OrthoEntry::kPositionMask);
        if (layout_.has_tails) tails[word] = bits & OrthoEntry::kPositionMask;
        float& largest = maxima[band * kBandRows + OrthoEntry{entry->place}.row()];
        largest = std::max(largest, std::abs(entry->value));
      }
      header.bands[band] = describe_band(first, index, layout_.cell_words);
      header.ends[band] = static_cast<uint16_t>(index);
    }
    std::memcpy(words + cell, &header, sizeof header);
  }
}

std::vector<uint32_t> CellPacker::pack(ThreadPool& pool) const {
  std::vector<uint32_t> words(layout_.bytes() / 4);
  pool.for_each(layout_.row_blocks, [&](int64_t block) { pack_block(static_cast<int>(block), words.data()); });
  return words;
}

}  // namespace tw
