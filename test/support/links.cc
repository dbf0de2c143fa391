#include "links.h"

#include "adapters.h"

namespace weft::test {
namespace {

const Link* current = nullptr;

void run_on(const Link& link, void (*body)())
{
    current = &link;
    const Setting only{"FI_WEFT_LINKS", std::string{name_of(link.kind)}.c_str()};
    if (link.kind == LinkKind::verbs)
        use_adapters();
    start_tally();
    body();
    for (const LinkKind other : {LinkKind::shm, LinkKind::tcp, LinkKind::verbs}) {
        const Note note{"link", name_of(other)};
        if (other == link.kind)
            CHECK_GT(messages_carried_by(other), 0);
        else
            CHECK_EQ(messages_carried_by(other), 0);
    }
}

} // namespace

bool add_on_each_link(const char* name, void (*body)(), int limit_seconds)
{
    const auto add_on = [&](const Link& link) {
        const auto run = [&link, body] { run_on(link, body); };
        add_case(std::string{name_of(link.kind)} + "/" + name, run, limit_seconds);
    };
    for (const Link& link : links)
        add_on(link);
    if (adapter_expected())
        add_on(verbs_link);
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
