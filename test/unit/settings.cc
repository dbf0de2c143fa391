// How settings are read, what is said of a bad one, and which interfaces they choose.
#include <map>

#include "base/configuration.h"
#include "base/error.h"
#include "base/os/interfaces.h"
#include "link/shm/link.h"
#include "link/tcp/link.h"
#include "link/verbs/link.h"
#include "support/check.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

Settings with(std::string_view name, const char* value)
{
    name_links();
    return read_settings(
        [&](const Setting& setting) { return setting.name == name ? value : nullptr; });
}

std::string complaint_of(const std::function<void()>& attempt)
{
    try {
        attempt();
    } catch (const Error& error) {
        return error.what();
    }
    return "(accepted)";
}

std::string chosen_by(const char* rules)
{
    const auto ip = [](const char* text) { return IpAddress::parse(text).value(); };
    const std::vector<InterfaceAddress> host{{"docker0", ip("172.17.0.1")},
                                             {"eth0", ip("10.1.2.3")},
                                             {"eth0", ip("fd00::3")},
                                             {"lo", ip("127.0.0.1")}};
    std::string list;
    for (const IpAddress& address : choose_addresses(host, with("IFACE", rules).interfaces))
        append_item(list, address.text(), " ");
    return list;
}

TEST(sizes_are_read_as_people_type_them)
{
    for (const char* size : {"65536", "64k", "64K", " 64 KiB", "64kB\r\n", "'64k'", "0.0625M"})
        CHECK_EQ(with("UNEXPECTED_MAX", size).unexpected_max, 64_KiB);
    CHECK_EQ(with("UNEXPECTED_MAX", " ").unexpected_max, 64_MiB);
    CHECK_EQ(with("UNEXPECTED_MAX", "0").unexpected_max, 0);
}

TEST(a_switch_takes_the_usual_words)
{
    for (const char* off : {"off", " No ", "FALSE", "0"})
        CHECK_EQ(with("SINGLE_COPY", off).single_copy, SingleCopyUse::never);
    for (const char* on : {"On", "yes", "true", "1"})
        CHECK_EQ(with("SINGLE_COPY", on).single_copy, SingleCopyUse::always);
    CHECK_EQ(with("SINGLE_COPY", "AUTO").single_copy, SingleCopyUse::measured);
}

TEST(times_are_read_as_people_type_them)
{
    for (const char* time : {"90", "90s", " 90 Seconds", "1.5min", "90000MS", "0.025h"})
        CHECK(with("TIMEOUT", time).timeout == 90s);
}

TEST(links_keep_their_order)
{
    CHECK(with("LINKS", "TCP, Shm").links ==
          std::vector{id_of(tcp::link_type), id_of(shm::link_type)});
    CHECK(with("LINKS", "verbs tcp,tcp,").links ==
          std::vector{id_of(verbs::link_type), id_of(tcp::link_type)});
}

TEST(ports_are_one_or_a_range)
{
    for (const char* range : {"50000-50007", " 50000 - 50007 ", "50000:50007"}) {
        const PortRange ports = with("PORTS", range).ports;
        CHECK(ports.first == 50000 && ports.last == 50007);
    }
    CHECK_EQ(with("PORTS", "65535").ports.first, 65535);
}

TEST(a_bad_value_is_named_with_its_setting)
{
    const std::multimap<std::string, const char*> bad{{"SINGLE_COPY", "sometimes"},
                                                      {"UNEXPECTED_MAX", "3x"},
                                                      {"UNEXPECTED_MAX", "-1"},
                                                      {"UNEXPECTED_MAX", "65.536"},
                                                      {"UNEXPECTED_MAX", "1,5M"},
                                                      {"UNEXPECTED_MAX", "inf"},
                                                      {"UNEXPECTED_MAX", "99999999T"},
                                                      {"TIMEOUT", "0"},
                                                      {"TIMEOUT", "nan"},
                                                      {"TIMEOUT", "soon"},
                                                      {"PORTS", "9-1"},
                                                      {"PORTS", "1-65536"},
                                                      {"PORTS", "1,2"},
                                                      {"PORTS", "-5"},
                                                      {"LINKS", "udp"},
                                                      {"LINKS", "self"},
                                                      {"IFACE", "10.0.0.0/33"},
                                                      {"IFACE", "eth0/8"},
                                                      {"IFACE", "^"}};
    for (const auto& setting : bad) {
        CHECK_CONTAINS(complaint_of([&] { with(setting.first, setting.second); }),
                       concat("FI_WEFT_", setting.first, "=", setting.second, " "));
    }
}

TEST(a_value_cannot_forge_a_log_line)
{
    CHECK_CONTAINS(complaint_of([] { with("TIMEOUT", "1\nweft: \x1b[2J"); }),
                   "1\\x0aweft: \\x1b[2J");
}

TEST(lines_of_libfabric_conf_are_read_as_people_type_them)
{
    for (const char* text :
         {"FI_WEFT_KEY=a#=b", "FI_X=1\r\n\r\nFI_WEFT_KEY=a#=b\r\n", "FI_X=1\rFI_WEFT_KEY=a#=b\r",
          "\t FI_WEFT_KEY = a#=b # ours", "export FI_WEFT_KEY='a#=b'",
          "fi_weft_KEY=\"a#=b\"\t# 'x'",
          "# FI_WEFT_KEY=old\n; FI_WEFT_KEY=old\nFI_X=FI_WEFT_KEY\nFI_WEFT_KEY=a#=b"}) {
        const auto lines = configuration::lines_for_weft(text);
        CHECK_EQ(lines.size(), 1);
        CHECK_EQ(concat(lines[0].name, " is ", lines[0].value), "KEY is a#=b");
    }
    CHECK_EQ(configuration::lines_for_weft("FI_WEFT_KEY='a #b'").at(0).value, "a #b");
    CHECK_EQ(configuration::lines_for_weft("\r\n\nFI_WEFT_KEY=").at(0).number, 3);
    for (const char* text : {"FI_WEFT_KEY a", "setenv FI_WEFT_KEY a=b"})
        CHECK(!configuration::lines_for_weft(text).at(0).is_assignment);
}

TEST(a_key_file_that_gives_no_key_is_refused)
{
    CHECK_CONTAINS(complaint_of([] { with("KEY", "file:/dev/null"); }),
                   "/dev/null, which is empty");
    CHECK_CONTAINS(complaint_of([] { with("KEY", "file:/dev/zero"); }), "longer than");
    CHECK_CONTAINS(complaint_of([] { with("KEY", "file:/"); }), "cannot read /");
    CHECK_CONTAINS(complaint_of([] { with("KEY", "file:"); }), "cannot read");
}

TEST(interfaces_are_chosen_by_name_or_block)
{
    CHECK_EQ(chosen_by(""), "172.17.0.1 10.1.2.3 fd00::3 127.0.0.1");
    CHECK_EQ(chosen_by("lo, eth0"), "127.0.0.1 10.1.2.3 fd00::3");
    CHECK_EQ(chosen_by("10.0.0.0/15,fd00::/8"), "10.1.2.3 fd00::3");
    CHECK_EQ(chosen_by("^docker0,lo"), "10.1.2.3 fd00::3");
    CHECK_EQ(chosen_by("eth0,^::/0"), "10.1.2.3");
    CHECK_CONTAINS(complaint_of([] { chosen_by("10.0.0.0/16"); }), "names 10.0.0.0/16");
    CHECK_CONTAINS(complaint_of([] { chosen_by("eht0"); }), "eth0 10.1.2.3");
    CHECK_CONTAINS(complaint_of([] { chosen_by("lo,^lo"); }), "excludes every address");
}

} // namespace
} // namespace weft
