// Address vectors that processes share by name.
#include "support/job.h"
#include "support/network.h"

#include <unistd.h>

#include <set>

namespace weft::test {

namespace {

// Names are shared with whatever else this user runs.
std::string unique_table_name()
{
    return "test/table of " + std::to_string(getpid());
}

// One user of a table.
struct Opener {
    explicit Opener(const std::string& name, std::uint64_t flags = 0, const Options& options = {})
        : domain{std::make_shared<const Domain>(options)}
    {
        fi_av_attr attributes{};
        attributes.name = name.c_str();
        attributes.flags = flags;
        fid_av* opened = nullptr;
        result = fi_av_open(domain->domain.get(), &attributes, &opened, nullptr);
        if (result == 0) {
            av.reset(opened);
            CHECK(attributes.map_addr != nullptr);
        }
    }

    fid_av* get() const
    {
        CHECK_EQ(result, 0);
        return av.get();
    }

    // Nothing is sent to these entries, which are told apart by their ports.
    fi_addr_t insert_port(std::size_t port) const
    {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        CHECK_EQ(
            fi_av_insertsvc(get(), "127.0.0.1", std::to_string(port).c_str(), &address, 0, nullptr),
            1);
        return address;
    }

    // 0 if the address is not in use.
    std::uint16_t port_at(fi_addr_t address) const
    {
        Name name(FI_NAME_MAX);
        std::size_t length = name.size();
        const int result = fi_av_lookup(get(), address, name.data(), &length);
        name.resize(length);
        return result == 0 ? port_in(name) : 0;
    }

    int remove(fi_addr_t address) const { return fi_av_remove(get(), &address, 1, 0); }

    std::shared_ptr<const Domain> domain;
    Owned<fid_av> av;
    int result;
};

// Inserts each name that it is sent, and for an empty message removes address 0.
Process::Body editor_of(const std::string& table)
{
    return [table](const Channel& parent) {
        const Opener opener{table};
        for (;;) {
            parent.sleep_until_readable();
            const Name name = parent.read();
            fi_addr_t address = 0;
            if (name.empty())
                CHECK_EQ(opener.remove(0), 0);
            else
                CHECK_EQ(fi_av_insert(opener.get(), name.data(), 1, &address, 0, nullptr), 1);
            parent.write_value(address);
        }
    };
}

} // namespace

TEST(a_named_table_outlives_its_creator_and_ends_with_its_last_user)
{
    const std::string table = unique_table_name();
    CHECK_EQ(Opener(table, FI_READ).result, -FI_ENOENT);
    Process creator{[&](const Channel& parent) {
        const Opener opener{table};
        CHECK_EQ(opener.insert_port(10), 0);
        parent.signal();
        sleep_forever();
    }};
    Process last{[&](const Channel& parent) {
        parent.await();
        const Opener opener{table};
        CHECK_EQ(opener.insert_port(11), 1);
        parent.signal();
        sleep_forever();
    }};
    creator.await();
    {
        const Opener reader{table, FI_READ};
        CHECK(creator.kill());
        last.signal();
        last.await();
        CHECK_EQ(reader.port_at(0), 10);
        CHECK_EQ(reader.port_at(1), 11);
        CHECK_EQ(fi_av_insertsvc(reader.get(), "127.0.0.1", "12", nullptr, 0, nullptr), -FI_EACCES);
        CHECK_EQ(reader.remove(0), -FI_EACCES);
        CHECK_EQ(Opener(table + "2", FI_READ).result, -FI_ENOENT);
    }
    CHECK_EQ(Opener(table, FI_READ).port_at(0), 10);

    CHECK(last.kill());
    CHECK_EQ(Opener(table, FI_READ).result, -FI_ENOENT);
    CHECK_EQ(Opener{table}.insert_port(13), 0);
    CHECK_EQ(Opener(table, FI_READ).result, -FI_ENOENT);
}

TEST(a_named_table_is_unknown_in_another_network_namespace)
{
    const std::string table = unique_table_name();
    Process container{[&](const Channel& parent) {
        enter_private_host();
        parent.await();
        CHECK_EQ(Opener(table, FI_READ).result, -FI_ENOENT);
        CHECK_EQ(Opener{table}.insert_port(11), 0);
    }};
    const Opener opener{table};
    opener.insert_port(10);
    container.signal();
    container.join();
    CHECK_EQ(opener.port_at(0), 10);
}

TEST_ON_EACH_LINK(an_endpoint_follows_what_another_process_does_to_its_table)
{
    const std::string table = unique_table_name();
    const Process editor{editor_of(table)};
    const auto edit = [&](const Name& name) {
        editor.write(name);
        CHECK_EQ(editor.read_value<fi_addr_t>(), 0);
    };
    const Opener opener{table};
    Endpoint endpoint{opener.domain, {.av = opener.get()}};
    std::array<Endpoint, 2> peers;
    for (const Endpoint& peer : peers)
        peer.insert(endpoint.name());
    const auto source_of = [&](Endpoint& peer) {
        return check_delivered(peer.send(0, 8), endpoint.receive(8)).source;
    };

    // The second change of hands comes with no call to the endpoint between removal and reuse.
    for (int turn = 0; turn < 3; ++turn) {
        const Note note{"turn", turn};
        Endpoint& owner = peers[turn % 2];
        Endpoint& other = peers[1 - turn % 2];
        const Op& early = send_ahead(owner, endpoint, 0, eager_sized, {.tag = 1});
        endpoint.detach();
        if (turn > 0)
            edit({});
        if (turn == 1)
            CHECK_EQ(fi_inject(endpoint.ep(), nullptr, 0, 0), -FI_EINVAL);
        edit(owner.name());
        endpoint.attach();

        check_delivered(endpoint.send(0, eager_sized), owner.receive(eager_sized));
        CHECK_EQ(
            check_delivered(early, endpoint.receive(eager_sized, {.tag = 1, .source = 0})).source,
            0);
        CHECK_EQ(source_of(owner), 0);
        CHECK_EQ(source_of(other), FI_ADDR_NOTAVAIL);
    }
}

TEST(user_ids_are_private_to_each_opener_of_a_table)
{
    const std::string table = unique_table_name();
    const Options options{.caps = Options{}.caps | FI_AV_USER_ID};
    const Opener first{table, 0, options};
    const Opener second{table, 0, options};
    Endpoint a{first.domain, {.av = first.get()}};
    Endpoint b{second.domain, {.av = second.get()}};
    fi_addr_t id = 77;
    CHECK_EQ(fi_av_insert(a.av(), a.name().data(), 1, &id, FI_AV_USER_ID, nullptr), 1);
    CHECK_EQ(b.insert(b.name()), B);
    CHECK_EQ(check_delivered(a.send(A, 8), a.receive(8)).source, 77);
    CHECK_EQ(check_delivered(a.send(B, 8), b.receive(8)).source, A);

    // The id goes with the entry, whoever removes it.
    CHECK_EQ(second.remove(A), 0);
    Endpoint c;
    CHECK_EQ(b.insert(c.name()), A);
    CHECK_EQ(check_delivered(c.send(c.insert(a.name()), 8), a.receive(8)).source, A);
}

TEST(processes_that_create_and_fill_a_table_at_once_share_one_and_lose_no_entry)
{
    constexpr std::size_t ranks = 4;
    constexpr std::size_t each = 2000;
    const std::string table = unique_table_name();
    Job job{ranks, [&](Rank& rank) {
                rank.barrier();
                const Opener opener{table};
                for (std::size_t port = 1 + rank.index; port <= ranks * each; port += ranks) {
                    CHECK_EQ(opener.remove(opener.insert_port(60'000 + rank.index)), 0);
                    CHECK_EQ(opener.port_at(opener.insert_port(port)), port);
                }
                rank.barrier();
                std::multiset<std::size_t> ports;
                for (fi_addr_t address = 0; address < ranks * (each + 1); ++address)
                    ports.insert(opener.port_at(address));
                for (std::size_t port = 1; port <= ranks * each; ++port)
                    CHECK_EQ(ports.count(port), 1);
                CHECK_EQ(ports.count(0), ranks);
            }};
    job.join();
}

TEST(a_process_that_is_killed_while_it_changes_a_table_leaves_it_usable)
{
    const std::string table = unique_table_name();
    std::deque<Process> victims;
    for (int i = 0; i < (soaking() ? 50 : 8); ++i) {
        victims.emplace_back([&](const Channel& parent) {
            parent.sleep_until_readable();
            const Opener opener{table};
            parent.signal();
            const Name name = with_port(parent.read(), 1);
            for (fi_addr_t address = 0;; opener.remove(address))
                CHECK_EQ(fi_av_insert(opener.get(), name.data(), 1, &address, 0, nullptr), 1);
        });
    }
    const Opener opener{table};
    const Endpoint model;
    std::map<fi_addr_t, std::size_t> kept;
    for (Process& victim : victims) {
        victim.write(model.name());
        victim.await();
        sleep_ms(2);
        CHECK(victim.kill());
        const std::size_t port = 100 + kept.size();
        CHECK(kept.emplace(opener.insert_port(port), port).second);
    }
    for (const auto& [address, port] : kept)
        CHECK_EQ(opener.port_at(address), port);
}

TEST(a_named_table_holds_four_million_entries_and_refuses_more)
{
    constexpr std::size_t hosts = (1 << 22) / 64;
    const Opener opener{unique_table_name()};
    CHECK_EQ(fi_av_insertsym(opener.get(), "127.1.0.0", hosts, "1", 64, nullptr, 0, nullptr),
             hosts * 64);
    CHECK_EQ(fi_av_insertsvc(opener.get(), "127.0.0.1", "99", nullptr, 0, nullptr), -FI_ENOSPC);
    CHECK_EQ(opener.remove(12345), 0);
    CHECK_EQ(opener.insert_port(99), 12345);
}

} // namespace weft::test
