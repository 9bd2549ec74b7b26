// The heads' norms, the rotary embedding and the cache write. A task takes one head of every token, so that a slot that
// is given twice is no race.
#include "common/ops/rotary_write.h"

#include "cpu/instruction_sets.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

using Line = float[kMaxWrittenHead];

struct Lines {
  Line values;
  Line gains;
  Line cosines;
  Line sines;
};

template <typename Isa>
void normalize(const WrittenHead& head, Line& values, Line& gains) {
  const Matrix& weight = head.norm.weight;
  load_floats<Isa>(weight.data, 0, weight.column_stride, weight.type, head.size, gains);
  float squares = 0;
  for (int i = 0; i < head.size; ++i) squares += values[i] * values[i];
  const float factor = inverse_rms(squares, head.size, head.norm.epsilon);
  for (int i = 0; i < head.size; ++i) values[i] = values[i] * factor * gains[i];
}

template <typename Isa>
void turn(const WrittenHead& head, Line& values, Line& cosines, Line& sines) {
  const auto load = [&](const Matrix& table, Line& line) {
    load_floats<Isa>(table.data, head.position * table.row_stride, table.column_stride, table.type, head.turned, line);
  };
  load(head.call.rotary.cosines, cosines);
  load(head.call.rotary.sines, sines);
  for (int i = 0; i < head.turned; ++i) {
    float pair[2] = {values[head.element(i, 0)], values[head.element(i, 1)]};
    turn_pair(pair, cosines[i], sines[i]);
    for (int j = 0; j < 2; ++j) values[head.element(i, j)] = pair[j];
  }
}

template <typename Isa>
void write_head(WrittenHead head, Lines& lines) {
  head.read_indices();
  if (!head.admits(true) || head.size == 0) return;
  const Matrix& x = head.x;
  Line& values = lines.values;
  load_floats<Isa>(x.data, head.start, x.column_stride, x.type, head.size, values);
  if (head.norm.exists()) normalize<Isa>(head, values, lines.gains);
  if (head.turns(0)) turn<Isa>(head, values, lines.cosines, lines.sines);
  const KvCache& cache = head.side->cache;
  const CacheConversion& conversion = head.call.write.conversion;
  const bool is_one_chunk = (head.size - 1) >> cache.chunk_shift == 0;
  if (head.is_query) {
    store_floats<Isa>(x.data, head.start, x.column_stride, x.type, head.size, values);
  } else if (conversion.to_size != 1 && conversion.to == x.type && is_one_chunk) {
    store_floats<Isa>(cache.data, head.cache_offset(0), cache.element_stride, x.type, head.size, values);
  } else {
    for (int i = 0; i < head.size; ++i) head.store(i, values[i]);
  }
}

template <typename Isa>
void run_rotary_write(const RotaryWriteCall& call, ThreadPool& pool) {
  pool.for_each_in_runs(call.heads(), [&](int64_t index) {
    Isa::run([&] {
      Lines lines{};
      for (int token = 0; token < call.write.tokens; ++token)
        write_head<Isa>({call, token, static_cast<int>(index)}, lines);
    });
  });
}

}  // namespace

std::unique_ptr<PlanOf<RotaryWriteCall>> make_plan(const RotaryWriteSpec& /*spec*/, ThreadPool& pool) {
#ifdef __x86_64__
  if (Avx2::is_present()) return plan_function("rotary_write", run_rotary_write<Avx2>, pool);
#endif
  return plan_function("rotary_write", run_rotary_write<Baseline>, pool);
}

}  // namespace tw::cpu
