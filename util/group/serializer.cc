#include <weft/group/serializer.h>

namespace weft {
inline namespace v1 {
namespace detail {

void append_part(std::string& bytes, std::string_view part)
{
    const std::uint64_t length = part.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length);
    bytes += part;
}

std::vector<std::string_view> parts_of(std::string_view bytes)
{
    std::vector<std::string_view> parts;
    while (!bytes.empty()) {
        std::uint64_t length = 0;
        const std::size_t copied = bytes.copy(reinterpret_cast<char*>(&length), sizeof length);
        if (copied < sizeof length || length > bytes.size() - copied)
            throw Error(Cause::bad_data, "the bytes are no sequence of serialized elements");
        parts.push_back(bytes.substr(copied, length));
        bytes.remove_prefix(copied + length);
    }
    return parts;
}

} // namespace detail
} // namespace v1
} // namespace weft
