#include "links.h"

#include "adapters.h"

#include <cstdlib>

namespace weft::test {
namespace {

const Link* current = nullptr;

void run_on(const Link& link, void (*body)())
{
    current = &link;
    const Setting only{"FI_WEFT_LINKS", std::string{name_of(link.kind)}.c_str()};
    start_link_totals();
    body();
    for (const LinkKind other :
         {LinkKind::shm, LinkKind::tcp, LinkKind::verbs, LinkKind::unix_socket}) {
        const Note note{"link", name_of(other)};
        if (other == link.kind)
            CHECK_GT(messages_carried_by(other), 0);
        else
            CHECK_EQ(messages_carried_by(other), 0);
    }
}

// Cases name their peers by loopback addresses, as on the other links.
std::string loopback_and_adapters()
{
    const char* setting = std::getenv("FI_WEFT_IFACE");
    const std::string chosen = setting != nullptr ? setting : "";
    if (!chosen.empty() && chosen[0] != '^')
        return "lo," + chosen;
    return "lo,0.0.0.0/0" + (chosen.empty() ? "" : "," + chosen);
}

void run_on_verbs(void (*body)())
{
    use_adapters();
    const Setting interfaces{"FI_WEFT_IFACE", loopback_and_adapters().c_str()};
    const std::uint64_t packets = packets_sent_by_adapters();
    run_on(verbs_link, body);
    if (in_guest())
        CHECK_GT(packets_sent_by_adapters(), packets);
}

} // namespace

bool add_on_each_link(const char* name, void (*body)(), int limit_seconds)
{
    const auto add_on = [&](const Link& link, std::function<void()> run) {
        add_case(std::string{name_of(link.kind)} + "/" + name, std::move(run), limit_seconds);
    };
    if (const char* only = std::getenv("WEFT_TEST_LINK"); only && only == name_of(unix_link.kind)) {
        add_on(unix_link, [body] { run_on(unix_link, body); });
        return true;
    }
    for (const Link& link : links)
        add_on(link, [&link, body] { run_on(link, body); });
    if (adapter_expected())
        add_on(verbs_link, [body] { run_on_verbs(body); });
    return true;
}

const Link& current_link()
{
    CHECK(current != nullptr);
    return *current;
}

std::size_t rendezvous_sized()
{
    return 3 * current_link().eager_max + 1;
}

void for_each_protocol(const std::function<void(std::size_t size)>& body)
{
    for (const std::size_t size : {inject_sized, eager_sized, rendezvous_sized()}) {
        const Note note{"size", size};
        body(size);
    }
}

} // namespace weft::test
