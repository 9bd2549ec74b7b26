// Stack import: every expert is written as a weight of one part, in a layout that serves them all.
#include "weight/stack.h"

#include "weight/part_writer.h"
#include "weight/stack_sources.h"
#include "weight/transfer.h"

namespace tw {
namespace {

// Refuses shards that cannot share a layout with those before them.
class Likeness {
 public:
  void add(const Shard& shard, const std::string& name) {
    if (first_.shard == nullptr) first_ = {&shard, name};
    const Shard& first = *first_.shard;
    if (shard.type() != first.type()) {
      unsupported(name, " has type ", type_text({.type = shard.type()}), ", but ", first_.name, " has ",
                  type_text({.type = first.type()}), "; a stack has one weight type");
    }
    if (!shard.lines_up_with(first))
      unsupported(name, " and ", first_.name, " differ in k_begin by no multiple of ", kSlabColumns,
                  ", as their type needs");
    if (shard.extra() == Extra::kNone) return;
    if (extra_.shard == nullptr) extra_ = {&shard, name};
    if (shard.extra() != extra_.shard->extra())
      unsupported("of ", name, " and ", extra_.name,
                  ", one has offsets and one zeros of a float type; a stack has either");
  }

 private:
  struct Named {
    const Shard* shard = nullptr;
    std::string name;
  };

  Named first_;
  Named extra_;  // The first that has any.
};

// An expert's rows share one order of columns, which two act-orders would pad many times over.
void expect_one_order(const Shards& expert, const std::vector<ExpertSource>& sources) {
  if (expert.front()->column_groups() != expert.back()->column_groups() &&
      std::ranges::any_of(expert, &Shard::has_act_order)) {
    unsupported(sources.back().name, " and ", sources.front().name,
                " differ in their act-order (group_index); an expert's gate and up projection need the same");
  }
}

// An import whose arguments have all been checked.
class Import {
 public:
  Import(const Context& context, const tw_stack_attrs* given)
      : context_(context),
        attrs_(read_struct(given, "attrs")),
        sources_(attrs_),
        threads_(transfer_threads(context.threads, attrs_.experts * sources_.rows())),
        among_experts_(attrs_.experts >= threads_ ? threads_ : 1),
        within_expert_(attrs_.experts >= threads_ ? 1 : threads_) {
    context.expect_no_capture(attrs_.stream, "attrs.stream");
    // Now, since a per-thread default stream is another stream on the pool's threads.
    checked([&](tw_error* error) { return context.backend->synchronize(attrs_.stream, error); });
    const bool gated = (attrs_.flags & TW_STACK_GATED) != 0;
    writers_ = PartWriter::alike(read_shards(), gated && !sources_.alternates());
    const WeightPart& part = writers_.front().part;
    stack_ = {.layout = part.layout,
              .stride = round_up(part.bytes(), kPartAlignment),
              .experts = static_cast<int32_t>(attrs_.experts)};
    stack_.layout.gated = gated;
  }

  [[nodiscard]] int64_t bytes() const { return stack_.experts * stack_.stride; }

  void fill(tw_stack& stack) {
    stack.memory.attach(context_, attrs_.memory, attrs_.memory_size, bytes());
    uint8_t* memory = stack.memory.data();
    for (int expert = 0; expert < stack_.experts; ++expert) {
      for (const ExpertSource& own : sources_.of(expert))
        expect_apart_from(own.source, byte_range(memory, bytes(), "attrs.memory"));
    }
    among_experts_.for_each(stack_.experts, [&](int64_t expert) {
      writers_[expert].write({context_, memory + expert * stack_.stride, attrs_.stream, within_expert_}, nullptr);
    });
    stack.view = stack_;
    stack.view.data = memory;
  }

 private:
  std::vector<Shards> read_shards() {
    std::vector<Shards> experts(attrs_.experts);
    among_experts_.for_each(attrs_.experts, [&](int64_t expert) {
      for (const ExpertSource& own : sources_.of(expert)) {
        naming(own.name, [&] {
          experts[expert].push_back(std::make_unique<Shard>(own.source, context_, attrs_.stream, within_expert_));
        });
      }
      expect_one_order(experts[expert], sources_.of(expert));
    });
    Likeness likeness;
    for (int64_t expert = 0; expert < attrs_.experts; ++expert) {
      for (size_t i = 0; i < experts[expert].size(); ++i)
        likeness.add(*experts[expert][i], sources_.of(expert)[i].name);
    }
    return experts;
  }

  const Context& context_;
  tw_stack_attrs attrs_;
  StackSources sources_;
  int threads_;
  ThreadPool among_experts_;  // One of the two has the threads: the second only if the experts are too few.
  ThreadPool within_expert_;
  std::vector<PartWriter> writers_;
  Stack stack_;
};

}  // namespace

const Stack& read_stack(const tw_stack* given, const char* name, tw_device device) {
  const tw_stack& stack = read_handle(given, name);
  if (!same_device(stack.context->device, device))
    invalid(name, " is on the device ", device_text(stack.context->device), "; expected ", device_text(device));
  return stack.view;
}

}  // namespace tw

tw_status tw_stack_memory_size(const tw_context* context, const tw_stack_attrs* attrs, uint64_t* size,
                               tw_error* error) {
  return tw::guarded(error, [&] {
    uint64_t& result = tw::required(size, "size");
    result = tw::Import(*tw::read_handle(context, "context").shared, attrs).bytes();
  });
}

tw_status tw_stack_create(const tw_context* context, const tw_stack_attrs* attrs, tw_stack** stack, tw_error* error) {
  return tw::guarded(error, [&] {
    tw_stack*& result = tw::required(stack, "stack");
    auto made = std::make_unique<tw_stack>();
    made->context = tw::read_handle(context, "context").shared;
    tw::Import(*made->context, attrs).fill(*made);
    const tw::Stack& view = made->view;
    made->context->log.write(TW_LOG_DEBUG, "stack ", view.experts, "x", view.layout.n, "x", view.layout.k, ": ",
                             view.experts * view.stride, " bytes of ", tw::type_text(view.layout));
    result = made.release();
  });
}

tw_status tw_stack_get_info(const tw_stack* stack, tw_stack_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_stack& self = tw::read_handle(stack, "stack");
    const tw::Stack& view = self.view;
    tw::write_info(info, tw_stack_info{.flags = view.layout.gated ? uint32_t{TW_STACK_GATED} : 0,
                                       .device = self.context->device,
                                       .experts = view.experts,
                                       .n = view.layout.n,
                                       .k = view.layout.k,
                                       .memory_size = static_cast<uint64_t>(view.experts * view.stride)});
  });
}

void tw_stack_destroy(tw_stack* stack) { delete stack; }
