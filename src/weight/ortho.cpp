// An Ortho stream's handle: its import, and its checks against a run.
#include "weight/ortho.h"

#include "weight/ortho_packer.h"
#include "weight/transfer.h"

namespace tw {
namespace {

void expect_takes_ortho(const tw_weight& weight) {
  if (weight.parts.size() > 1 || !info_of(weight.parts.front().layout.type).takes_ortho)
    unsupported("a weight of type ", type_text(weight.parts), " takes no Ortho stream");
}

tw_ortho_attrs read_attrs(const tw_ortho_attrs* given, const tw_weight& weight) {
  expect_takes_ortho(weight);
  const tw_ortho_attrs attrs = read_struct(given, "attrs");
  expect_flags(attrs.flags, 0, "attrs.flags");
  weight.context->expect_no_capture(attrs.stream, "attrs.stream");
  return attrs;
}

// An import whose arguments have all been checked.
struct Import {
  Import(const tw_weight& weight, const tw_ortho_attrs* given)
      : attrs(read_attrs(given, weight)),
        pool(transfer_threads(weight.context->threads, weight.n())),
        matrix(attrs, weight.n(), weight.k(), *weight.context),
        packer(matrix, weight.parts.front().layout, weight.column_map(weight.parts.front(), attrs.stream), pool) {}

  tw_ortho_attrs attrs;
  ThreadPool pool;
  Csr matrix;
  CellPacker packer;
};

std::unique_ptr<tw_ortho> create(const tw_weight& weight, const tw_ortho_attrs* given) {
  Import job(weight, given);
  auto ortho = std::make_unique<tw_ortho>();
  ortho->context = weight.context;
  ortho->layout = job.packer.layout();
  ortho->order = weight.order;
  ortho->entries = job.matrix.entries();
  const int64_t bytes = ortho->layout.bytes();
  ortho->memory.attach(*weight.context, job.attrs.memory, job.attrs.memory_size, bytes);
  const Tensor memory = byte_range(ortho->memory.data(), bytes, "attrs.memory");
  memory.expect_apart(weight.bytes());
  for (const tw_tensor* tensor : {job.attrs.row_starts, job.attrs.columns, job.attrs.values}) {
    memory.expect_apart(read_tensor(tensor, "a tensor of the CSR"));
  }
  weight.context->copy_now(memory.data, job.packer.pack(job.pool).data(), bytes, job.attrs.stream);
  weight.context->log.write(TW_LOG_DEBUG, "ortho ", weight.n(), "x", weight.k(), ": ", ortho->entries, " entries in ",
                            bytes, " bytes, ", ortho->layout.overflow_words, " of them outside their cells");
  return ortho;
}

}  // namespace

const tw_ortho& read_ortho(const tw_ortho* given, const tw_weight& weight) {
  const tw_ortho& ortho = read_handle(given, "ortho");
  expect_takes_ortho(weight);
  if (!same_device(ortho.context->device, weight.context->device)) {
    invalid("ortho is on the device ", device_text(ortho.context->device), "; expected ",
            device_text(weight.context->device));
  }
  if (ortho.order != weight.order) {
    invalid("ortho was made for a weight of another shape, groups, act-order or gating; make one for this weight");
  }
  return ortho;
}

std::optional<Tensor> read_ortho_alpha(const tw_tensor* given, const tw_ortho* ortho, tw_device device) {
  if (given == nullptr) return std::nullopt;
  if (ortho == nullptr) invalid("ortho_alpha is set, but ortho is NULL");
  const Tensor alpha = read_tensor(given, "ortho_alpha");
  alpha.expect_one_float();
  alpha.expect_host_or_device(device);
  return alpha;
}

Scalar<float> bind_ortho_alpha(const std::optional<Tensor>& alpha) {
  if (!alpha) return {1.0F};
  alpha->expect_data();
  const Scalar<float> bound = alpha->scalar<float>();
  if (!std::isfinite(bound.value)) invalid("ortho_alpha is ", bound.value, "; expected a finite number");
  return bound;
}

OrthoStream bind_ortho(const tw_ortho* ortho, const std::optional<Tensor>& alpha) {
  if (ortho == nullptr) return {};
  const Scalar<float> bound = bind_ortho_alpha(alpha);
  if (bound.is_constant(0) || ortho->layout.largest == 0) return {};
  return ortho->layout.stream(ortho->memory.data(), bound);
}

}  // namespace tw

tw_status tw_ortho_memory_size(const tw_weight* weight, const tw_ortho_attrs* attrs, uint64_t* size, tw_error* error) {
  return tw::guarded(error, [&] {
    uint64_t& result = tw::required(size, "size");
    result = tw::Import(tw::read_handle(weight, "weight"), attrs).packer.layout().bytes();
  });
}

tw_status tw_ortho_create(const tw_weight* weight, const tw_ortho_attrs* attrs, tw_ortho** ortho, tw_error* error) {
  return tw::guarded(error, [&] {
    tw_ortho*& result = tw::required(ortho, "ortho");
    result = tw::create(tw::read_handle(weight, "weight"), attrs).release();
  });
}

tw_status tw_ortho_get_info(const tw_ortho* ortho, tw_ortho_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_ortho& self = tw::read_handle(ortho, "ortho");
    tw::write_info(info,
                   tw_ortho_info{.entries = self.entries, .memory_size = static_cast<uint64_t>(self.layout.bytes())});
  });
}

void tw_ortho_destroy(tw_ortho* ortho) { delete ortho; }
