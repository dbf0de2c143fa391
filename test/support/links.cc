#include "links.h"

namespace weft::test {
namespace {

const Link* current = nullptr;

void run_on(const Link& link, void (*body)())
{
    current = &link;
    const Setting only{"FI_WEFT_LINKS", std::string{name_of(link.kind)}.c_str()};
    start_tally();
    body();
    for (const Link& other : links) {
        const Note note{"link", name_of(other.kind)};
        if (other.kind == link.kind)
            CHECK_GT(messages_carried_by(other.kind), 0);
        else
            CHECK_EQ(messages_carried_by(other.kind), 0);
    }
}

} // namespace

bool add_on_each_link(const char* name, void (*body)(), int limit_seconds)
{
    for (const Link& link : links) {
        const auto run = [&link, body] { run_on(link, body); };
        add_case(std::string{name_of(link.kind)} + "/" + name, run, limit_seconds);
    }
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
