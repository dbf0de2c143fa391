// Job keys, however they are given: the same on both sides, or no traffic.
#include "support/network.h"

#include <cstdlib>

namespace weft::test {
namespace {

// An empty one is not given.
struct Keys {
    std::string setting{};
    std::string of_domain{};
    std::string of_endpoint{};
};

void give_key(auto* attr, const std::string& key)
{
    if (key.empty())
        return;
    attr->auth_key = static_cast<std::uint8_t*>(std::malloc(key.size()));
    attr->auth_key_size = key.copy(reinterpret_cast<char*>(attr->auth_key), key.size());
}

Info hints_with(const Keys& keys, const Options& options = {})
{
    Info hints = hints_for(options);
    give_key(hints->domain_attr, keys.of_domain);
    give_key(hints->ep_attr, keys.of_endpoint);
    return hints;
}

// The keys take the way that an application's do: through hints and fi_getinfo.
std::unique_ptr<Endpoint> endpoint_with(const Keys& keys, const Options& options = {})
{
    const Setting setting{"FI_WEFT_KEY", keys.setting.c_str()};
    const auto domain = std::make_shared<Domain>(options);
    domain->info = find_info(hints_with(keys, options).get(), options.node, options.service,
                             options.service ? FI_SOURCE : 0);
    CHECK(domain->info != nullptr);
    fid_domain* keyed = nullptr;
    CHECK_EQ(fi_domain(domain->fabric.get(), domain->info.get(), &keyed, nullptr), 0);
    domain->domain.reset(keyed);
    return std::make_unique<Endpoint>(domain);
}

// Each key of the tests contains this, so that one that leaks into a message shows.
const std::string key = "sesame";
const std::string other_key = "sesame seed";

void check_admitted(const Keys& callers, const Keys& listeners, Where where = {})
{
    const auto a = endpoint_with(callers);
    const auto b = endpoint_with(listeners);
    introduce({a.get(), b.get()});
    check_delivered(a->send(B, eager_sized), b->receive(eager_sized), where);
    check_delivered(b->send(A, eager_sized), a->receive(eager_sized), where);
    CHECK_EQ(b->counters().total(Counter::strangers), 0);
}

void check_turned_away(Endpoint& caller, fi_addr_t address, Endpoint& listener)
{
    const std::uint64_t strangers = listener.counters().total(Counter::strangers);
    std::string text;
    const std::string said =
        stderr_of([&] { text = fails_with(FI_EHOSTUNREACH, caller.send(address, 8)).text; });
    for (const std::string& report : {text, said}) {
        CHECK_CONTAINS(report, "FI_WEFT_KEY");
        CHECK_EQ(report.find(key), std::string::npos);
    }
    wait_until([&] { return listener.counters().total(Counter::strangers) > strangers; });
    CHECK_EQ(listener.counters().total(Counter::peers), 0);
    CHECK_EQ(listener.counters().total(Counter::messages_received), 0);
}

void check_refused_both_ways(const Keys& first, const Keys& second)
{
    const auto a = endpoint_with(first);
    const auto b = endpoint_with(second);
    introduce({a.get(), b.get()});
    check_turned_away(*a, B, *b);
    check_turned_away(*b, A, *a);
}

constexpr std::array ways{&Keys::setting, &Keys::of_domain, &Keys::of_endpoint};

Keys given(std::size_t way, const std::string& value)
{
    Keys keys;
    keys.*ways[way] = value;
    return keys;
}

} // namespace

TEST_ON_EACH_LINK(the_same_key_admits_whichever_way_each_side_was_given_it)
{
    for (std::size_t callers = 0; callers < ways.size(); ++callers) {
        for (std::size_t listeners = 0; listeners < ways.size(); ++listeners) {
            const Note note{"ways", std::to_string(callers) + " to " + std::to_string(listeners)};
            check_admitted(given(callers, key), given(listeners, key));
        }
    }
}

TEST_ON_EACH_LINK(a_wrong_or_missing_key_is_refused_and_named)
{
    for (std::size_t way = 0; way < ways.size(); ++way) {
        const Note note{"way", way};
        check_refused_both_ways(given(way, key), given(way, other_key));
        check_refused_both_ways(given(way, key), {});
    }
    check_admitted({}, {});
}

TEST_ON_EACH_LINK(an_endpoints_key_outranks_its_domains_and_that_the_setting)
{
    check_admitted({.setting = other_key, .of_domain = other_key, .of_endpoint = key}, {key});
    check_admitted({.setting = other_key, .of_domain = key}, {key});
    check_refused_both_ways({.setting = key, .of_domain = key, .of_endpoint = other_key}, {key});
}

TEST_ON_EACH_LINK(every_byte_of_a_key_counts_but_not_the_spaces_around_the_setting)
{
    check_admitted({"  " + key + " "}, {.of_endpoint = key});
    check_admitted({"k"}, {.of_endpoint = "k"});
    check_refused_both_ways({key}, {"Sesame"});
    check_refused_both_ways({.of_endpoint = key + '\0'}, {.of_endpoint = key});

    const std::string longest = key + std::string(1024 - key.size(), 'a');
    check_admitted({longest}, {.of_domain = longest});
    check_refused_both_ways({longest}, {longest.substr(0, 1023) + 'b'});
}

TEST_ON_EACH_LINK(an_endpoint_that_is_reached_by_host_and_port_is_open_unless_it_has_a_key)
{
    const std::string none;
    for (const auto& [required, offered] :
         {std::pair{none, none}, {key, key}, {key, other_key}, {key, none}, {none, key}}) {
        const Note required_note{"required", required};
        const Note offered_note{"offered", offered};
        const std::string port = free_port();
        const auto server =
            endpoint_with({required}, {.node = "127.0.0.1", .service = port.c_str()});
        const auto client = endpoint_with({offered});
        CHECK_EQ(fi_av_insertsvc(client->av(), "127.0.0.1", port.c_str(), nullptr, 0, nullptr), 1);
        if (offered == required)
            check_delivered(client->send(0, 8), server->receive(8));
        else
            check_turned_away(*client, 0, *server);
    }
}

TEST(a_key_that_is_too_long_is_refused_without_being_shown)
{
    const std::string too_long = key + std::string(1025 - key.size(), 'a');
    CHECK(!find_info(hints_with({.of_domain = too_long}).get()));
    CHECK(!find_info(hints_with({.of_endpoint = too_long}).get()));

    const Setting setting{"FI_WEFT_KEY", too_long.c_str()};
    const std::string said = stderr_of([] { CHECK(!find_info(weft_hints().get())); });
    CHECK_CONTAINS(said, "FI_WEFT_KEY");
    CHECK_EQ(said.find(key), std::string::npos);
}

} // namespace weft::test
