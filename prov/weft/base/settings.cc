#include "base/settings.h"

#include <algorithm>
#include <charconv>

#include "base/configuration.h"
#include "base/error.h"

namespace weft {
namespace {

using configuration::lower_case;
using configuration::split_list;
using configuration::trim;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason)
{
    throw Error(EINVAL, reason...);
}

std::optional<unsigned> parse_whole_number(std::string_view text, unsigned most)
{
    text = trim(text);
    unsigned number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc{} || end != text.end() || number > most)
        return std::nullopt;
    return number;
}

struct Unit {
    std::string_view spellings; // in lower case, between commas
    double factor;
};

// A number with an optional unit, such as "1.5 MiB". The locale plays no part.
std::optional<double> parse_quantity(std::string_view text, std::initializer_list<Unit> units)
{
    double number = 0;
    const auto [end, error] =
        std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
    if (error != std::errc{} || !(number >= 0))
        return std::nullopt;
    const std::string spelling = lower_case(trim({end, text.end()}));
    if (spelling.empty())
        return number;
    for (const Unit& unit : units) {
        if (std::ranges::count(split_list(unit.spellings), spelling) > 0)
            return number * unit.factor;
    }
    return std::nullopt;
}

void parse_links(std::string_view value, Settings& settings)
{
    for (const std::string_view item : split_list(value)) {
        const auto name = std::ranges::find(link_names, lower_case(item));
        if (name == link_names.end())
            refuse("has the unknown link '", printable(item), "'; choose from shm, verbs and tcp");
        const auto link = static_cast<LinkId>(name - link_names.begin());
        // These two are always there.
        if (link != LinkId::self && link != LinkId::udp && !settings.allows(link))
            settings.links.push_back(link);
    }
    if (settings.links.empty())
        refuse("leaves no link to other endpoints; add shm, verbs or tcp");
}

InterfaceRule parse_interface(std::string_view item, bool excludes)
{
    const std::size_t slash = item.find('/');
    InterfaceRule rule{.text = std::string{item},
                       .network = IpAddress::parse(std::string{item.substr(0, slash)}),
                       .excludes = excludes};
    const unsigned all_bits = rule.network ? 8 * rule.network->raw().size() : 0;
    rule.prefix_bits = all_bits;
    if (slash != std::string_view::npos) {
        const auto bits = parse_whole_number(item.substr(slash + 1), all_bits);
        if (!rule.network || !bits)
            refuse("has the bad CIDR block '", printable(item), "'; write it as 10.1.0.0/16");
        rule.prefix_bits = *bits;
    }
    return rule;
}

void parse_interfaces(std::string_view value, Settings& settings)
{
    bool excludes = false;
    for (std::string_view item : split_list(value)) {
        if (item.starts_with('^')) {
            excludes = true;
            item.remove_prefix(1);
        }
        if (!item.empty())
            settings.interfaces.push_back(parse_interface(item, excludes));
    }
    if (!value.empty() && settings.interfaces.empty())
        refuse("names no interface; give names or CIDR blocks, such as eth0 or 10.1.0.0/16");
}

void parse_ports(std::string_view value, Settings& settings)
{
    if (value.empty() || value == "0" || lower_case(value) == "any")
        return;
    const std::size_t dash = value.find_first_of("-:");
    const auto first = parse_whole_number(value.substr(0, dash), UINT16_MAX);
    const auto last = dash == std::string_view::npos
                          ? first
                          : parse_whole_number(value.substr(dash + 1), UINT16_MAX);
    if (!first || !last || *first == 0 || *first > *last)
        refuse(
            "is not a port range; give ports from 1 to 65535, lowest first, such as 50000-50100");
    settings.ports = {static_cast<std::uint16_t>(*first), static_cast<std::uint16_t>(*last)};
}

void parse_key(std::string_view value, Settings& settings)
{
    std::string contents;
    if (lower_case(value).starts_with(configuration::key_file_prefix)) {
        const std::string path{trim(value.substr(configuration::key_file_prefix.size()))};
        try {
            contents = configuration::contents_of(path);
        } catch (const Error& error) {
            refuse("names a file, and weft ", error.what());
        }
        value = trim(contents);
        if (value.empty())
            refuse("names the file ", printable(path), ", which is empty");
    }
    if (value.size() > longest_job_key)
        refuse("is longer than ", longest_job_key, " bytes");
    settings.job_key = value;
}

void parse_timeout(std::string_view value, Settings& settings)
{
    constexpr double year = 365 * 24 * 3600;
    const auto seconds = parse_quantity(value, {{"ms,msec,millisecond,milliseconds", 1e-3},
                                                {"s,sec,secs,second,seconds", 1},
                                                {"m,min,mins,minute,minutes", 60},
                                                {"h,hr,hour,hours", 3600}});
    if (!seconds || *seconds < 1e-3 || *seconds > year)
        refuse("is not a time from 1 ms to a year; give seconds, such as 30, 500ms or 2min");
    settings.timeout = std::chrono::round<Duration>(std::chrono::duration<double>{*seconds});
}

void parse_unexpected_max(std::string_view value, Settings& settings)
{
    const auto bytes = parse_quantity(value, {{"b,byte,bytes", 1},
                                              {"k,kb,ki,kib", 0x1p10},
                                              {"m,mb,mi,mib", 0x1p20},
                                              {"g,gb,gi,gib", 0x1p30},
                                              {"t,tb,ti,tib", 0x1p40}});
    // A fraction with no unit, such as 65.536, is more likely a thousands separator.
    const bool is_part_of_a_byte = value.find('.') != std::string_view::npos &&
                                   value.find_first_of("kmgtKMGT") == std::string_view::npos;
    if (!bytes || *bytes > 0x1p50 || is_part_of_a_byte)
        refuse("is not a size up to 1024T; give bytes, such as 65536, 64k or 64 MiB");
    settings.unexpected_max = static_cast<std::size_t>(*bytes);
}

void parse_single_copy(std::string_view value, Settings& settings)
{
    const auto is_one_of = [&](std::string_view words) {
        return std::ranges::count(split_list(words), lower_case(value)) > 0;
    };
    if (is_one_of("on,yes,true,1,always"))
        settings.single_copy = SingleCopyUse::always;
    else if (is_one_of("off,no,false,0,never"))
        settings.single_copy = SingleCopyUse::never;
    else if (!is_one_of("auto"))
        refuse("is not a choice; give auto, on or off");
}

// util/scripts/manual.sh puts the help into fi_weft(7), as Markdown.
constexpr std::array table{
    Setting{"LINKS", "shm,verbs,tcp", "The links that weft may use, in order of preference",
            parse_links},
    Setting{"IFACE", "",
            "The interfaces or CIDR blocks to use for TCP and RDMA, such as `ib0,10.1.0.0/16`, or "
            "to avoid, such as `^docker0,tun0`",
            parse_interfaces},
    Setting{"PORTS", "any",
            "The TCP or UDP port, or range of ports, to listen on, such as `50000-50100`",
            parse_ports},
    Setting{"KEY", "",
            "A secret of up to 1,024 bytes that peers must share, or `file:PATH` to read it from a "
            "file",
            parse_key, true},
    Setting{"TIMEOUT", "30",
            "How many seconds weft waits for an unreachable peer or a stalled close, or a time "
            "such as `500ms` or `2min`",
            parse_timeout},
    Setting{"UNEXPECTED_MAX", "64M",
            "How many bytes of unexpected messages an endpoint buffers before senders have to wait",
            parse_unexpected_max},
    Setting{"SINGLE_COPY", "auto",
            "Whether long local payloads are read with `process_vm_readv`: `auto` where that is "
            "faster, `on` wherever it is allowed, or `off` in a sandbox that kills on that call",
            parse_single_copy},
};

} // namespace

std::span<const Setting> settings_table()
{
    return table;
}

Settings read_settings(const std::function<const char*(const Setting&)>& value_of)
{
    Settings settings;
    std::string complaints;
    for (const Setting& setting : table) {
        const char* given = value_of(setting);
        const std::string_view value = trim(given ? given : "");
        try {
            setting.parse(value.empty() ? setting.default_value : value, settings);
        } catch (const Error& error) {
            const std::string shown = setting.is_secret ? "" : "=" + printable(value);
            append_item(complaints, concat("FI_WEFT_", setting.name, shown, " ", error.what()),
                        ". ");
        }
    }
    if (!complaints.empty())
        refuse(complaints);
    return settings;
}

} // namespace weft
