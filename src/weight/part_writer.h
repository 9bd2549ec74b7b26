// Writes one part of a weight to its device.
#pragma once

#include <optional>

#include "weight/packer.h"
#include "weight/part.h"
#include "weight/squared_error.h"

namespace tw {

struct Destination {
  const Context& context;
  uint8_t* memory;  // The whole weight's.
  void* stream;
  ThreadPool& pool;
};

class PartWriter {
 public:
  // One for each of these matrices of one shape, all with one layout. The parts are still to be given their places.
  static std::vector<PartWriter> alike(std::vector<Shards> matrices, bool gated);

  // A hash of where each row and column lies.
  [[nodiscard]] uint64_t order() const;
  // Appends what mode a8 changes in each row block to `a8_errors`, if that is given.
  void write(const Destination& to, std::vector<SquaredError>* a8_errors) const;

  WeightPart part;

 private:
  explicit PartWriter(Packer packer);
  PartWriter(Shards dense, bool gated);

  void write_packed(const Packer& packer, const Destination& to, std::vector<SquaredError>* a8_errors) const;
  void write_dense(const Destination& to) const;

  std::optional<Packer> packer_;
  Shards dense_;  // If there is no packer.
};

}  // namespace tw
