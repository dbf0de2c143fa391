#pragma once

namespace weft {

// Of the provider, and of its one fabric and its one domain.
inline constexpr const char* provider_name = "weft";

} // namespace weft
