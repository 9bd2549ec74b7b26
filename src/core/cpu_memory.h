// The memory that stands in for a GPU's on a CPU context with streams. A graph reads a scalar in it at each replay.
#pragma once

#include <cstdint>

namespace tw {

void add_device_memory(const void* memory, uint64_t size);
// Any other address is ignored.
void remove_device_memory(const void* memory);
bool is_device_memory(const void* address);

}  // namespace tw
