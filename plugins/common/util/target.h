// The architecture that this file is being compiled for. The build names it, for a plugin's own sources alone.
#pragma once

#include TW_ARCHITECTURE_HEADER

namespace tw {

inline constexpr Architecture kTarget = TW_PLUGIN::kArchitecture;

template <Feature kFeature>
inline constexpr bool kHas = kTarget.has(kFeature);

}  // namespace tw
