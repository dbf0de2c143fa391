// Endpoint names, and address vector calls.
#include "support/network.h"
#include "support/usage.h"
#include "wire/name.h"

#include <rdma/fi_cm.h>

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstring>

namespace weft::test {

namespace {

constexpr std::size_t name_size = 48;

// Names of endpoints that stay open, since a name is opaque and cannot be made up.
struct Names {
    std::array<Endpoint, 4> endpoints;

    Name operator[](std::size_t index) const { return endpoints[index].name(); }

    Bytes packed() const
    {
        Bytes bytes;
        for (const Endpoint& endpoint : endpoints)
            for (const std::uint8_t byte : endpoint.name())
                bytes.push_back(byte);
        return bytes;
    }
};

Name look_up(const Endpoint& endpoint, fi_addr_t address)
{
    Name name(name_size);
    std::size_t length = name.size();
    CHECK_EQ(fi_av_lookup(endpoint.av(), address, name.data(), &length), 0);
    CHECK_EQ(length, name_size);
    return name;
}

int remove(const Endpoint& endpoint, std::vector<fi_addr_t> addresses)
{
    return fi_av_remove(endpoint.av(), addresses.data(), addresses.size(), 0);
}

std::string printed(const Endpoint& endpoint, fi_addr_t address)
{
    Name name(name_size);
    std::size_t length = name.size();
    CHECK_EQ(fi_av_lookup(endpoint.av(), address, name.data(), &length), 0);
    std::array<char, 512> text{};
    length = text.size();
    return fi_av_straddr(endpoint.av(), name.data(), text.data(), &length);
}

struct Range {
    const char* node;
    std::size_t nodes;
    const char* service;
    std::size_t services;

    int insert_into(const Endpoint& endpoint, fi_addr_t* addresses = nullptr) const
    {
        return fi_av_insertsym(endpoint.av(), node, nodes, service, services, addresses, 0,
                               nullptr);
    }
};

void check_range_is(const Range& range, const std::vector<std::string>& expected,
                    std::uint32_t format = FI_FORMAT_UNSPEC)
{
    const Note note{"node", range.node};
    const Endpoint endpoint{{.addr_format = format}};
    endpoint.insert(endpoint.name());
    std::vector<fi_addr_t> addresses(expected.size());
    CHECK_EQ(range.insert_into(endpoint, addresses.data()), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
        CHECK_EQ(addresses[i], i + 1);
        CHECK_CONTAINS(printed(endpoint, i + 1) + '$', "//" + expected[i] + '$');
    }
}

// On a private host, so that a name which is not listed is asked of nobody else.
void resolve_only(std::string_view hosts)
{
    enter_private_host();
    std::string path = "/tmp/weft-hosts-XXXXXX";
    const Descriptor file{mkstemp(path.data())};
    const bool mounted = write(file.get(), hosts.data(), hosts.size()) == std::ssize(hosts) &&
                         unshare(CLONE_NEWNS) == 0 &&
                         mount("none", "/", "none", MS_REC | MS_PRIVATE, nullptr) == 0 &&
                         mount(path.c_str(), "/etc/hosts", "none", MS_BIND, nullptr) == 0;
    unlink(path.c_str());
    if (!mounted)
        skip("needs a private /etc/hosts");
}

constexpr std::size_t ranks_of_a_host = 64;

// What a launcher would gather from a large job: names that differ in host, port and secret.
// Nothing is ever sent to them.
void insert_made_up_names(const Endpoint& endpoint, std::size_t count)
{
    Random random{count};
    std::array<weft::Name, ranks_of_a_host> names;
    for (std::size_t host = 0; host < count / names.size(); ++host) {
        const std::array<std::uint8_t, 4> ip{127, static_cast<std::uint8_t>(1 + (host >> 16)),
                                             static_cast<std::uint8_t>(host >> 8),
                                             static_cast<std::uint8_t>(host)};
        for (weft::Name& name : names) {
            const std::array secret{random.next(), random.next()};
            name.host.ends = 1;
            std::memcpy(name.host.packed.data(), ip.data(), ip.size());
            name.port = static_cast<std::uint16_t>(1024 + random.below(60'000));
            std::memcpy(name.secret.data(), secret.data(), sizeof secret);
        }
        CHECK_EQ(fi_av_insert(endpoint.av(), names.data(), names.size(), nullptr, FI_MORE, nullptr),
                 names.size());
    }
}

void check_a_large_job_is_cheap(const std::function<void(const Endpoint&, std::size_t)>& insert)
{
    const std::size_t count = soaking() ? 3'000'000 : 300'032;
    Pair pair;
    Endpoint stranger;
    Endpoint last;
    const std::array to_a{stranger.insert(pair.a.name()), last.insert(pair.a.name())};
    const auto source_of = [&](Endpoint& sender) {
        return check_delivered(sender.send(to_a[&sender == &last], 8), pair.a.receive(8)).source;
    };
    const std::int64_t before = private_resident_bytes();
    const auto check_memory = [&](const char* when) {
        if (!memory_is_measurable())
            return;
        const double each =
            static_cast<double>(private_resident_bytes() - before) / static_cast<double>(count);
        report(when, each, "bytes for each peer");
        CHECK_LE(each, 32.0);
    };

    const Stopwatch stopwatch;
    insert(pair.a, count);
    const fi_addr_t to_last = pair.a.insert(last.name());
    report(std::to_string(count) + " peers", stopwatch.elapsed().count(), "s");
    CHECK_EQ(to_last, C + count);
    check_memory("inserted");

    CHECK_EQ(source_of(stranger), FI_ADDR_NOTAVAIL);
    CHECK_EQ(source_of(last), to_last);
    check_delivered(pair.a.send(to_last, 8), last.receive(8));
    check_memory("searched for senders");
    pair.check_round_trip();
}

} // namespace

TEST(a_name_is_64_bytes_and_valid_before_enable)
{
    const Domain domain;
    const Owned<fid_av> av = domain.open_av();
    const Owned<fid_cq> cq = domain.open_cq();
    const Owned<fid_ep> ep = domain.open_endpoint();
    const auto name = [&] {
        Name bytes(2 * name_size);
        std::size_t length = bytes.size();
        CHECK_EQ(fi_getname(&ep->fid, bytes.data(), &length), 0);
        CHECK_EQ(length, name_size);
        return bytes;
    };
    const Name early = name();
    CHECK_EQ(fi_ep_bind(ep.get(), &av->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(ep.get()), 0);
    check_same(name(), early);
}

TEST(getname_into_too_little_room_gives_the_length)
{
    const Endpoint endpoint;
    for (const std::size_t room : {0, 47}) {
        Bytes buffer = blank(name_size);
        std::size_t length = room;
        CHECK_EQ(fi_getname(&endpoint.ep()->fid, room == 0 ? nullptr : buffer.data(), &length),
                 -FI_ETOOSMALL);
        CHECK_EQ(length, name_size);
        check_blank(ByteView{buffer}.subspan(room));
    }
}

TEST(both_types_count_up_from_zero_and_reuse_the_lowest_free_index)
{
    const Names names;
    for (const fi_av_type type : {FI_AV_TABLE, FI_AV_MAP}) {
        const Endpoint endpoint{{.av_type = type}};
        for (fi_addr_t i = 0; i < 3; ++i)
            CHECK_EQ(endpoint.insert(names[i]), i);
        CHECK_EQ(remove(endpoint, {0, 2}), 0);
        CHECK_EQ(endpoint.insert(names[3]), 0);
        CHECK_EQ(endpoint.insert(names[0]), 2);
        CHECK_EQ(endpoint.insert(names[2]), 3);
        check_same(look_up(endpoint, 0), names[3]);
        check_same(look_up(endpoint, 1), names[1]);
    }
}

TEST(many_names_go_in_at_once_with_or_without_an_array_for_the_results)
{
    const Names names;
    const Bytes packed = names.packed();
    const Endpoint endpoint;
    std::array<fi_addr_t, 2> addresses{};
    CHECK_EQ(fi_av_insert(endpoint.av(), packed.data(), 2, nullptr, FI_MORE, nullptr), 2);
    CHECK_EQ(fi_av_insert(endpoint.av(), &packed[2 * name_size], 2, addresses.data(), 0, nullptr),
             2);
    CHECK(addresses == std::array<fi_addr_t, 2>{2, 3});
    for (fi_addr_t i = 0; i < 4; ++i)
        check_same(look_up(endpoint, i), names[i]);
}

TEST(a_bad_name_fails_alone)
{
    const Names names;
    Bytes packed = names.packed();
    std::memset(&packed[name_size], 0, name_size);
    const Endpoint endpoint;
    std::array<fi_addr_t, 4> addresses{};
    std::array errors{-1, -1, -1, -1};
    CHECK_EQ(
        fi_av_insert(endpoint.av(), packed.data(), 4, addresses.data(), FI_SYNC_ERR, errors.data()),
        3);
    CHECK(addresses == std::array<fi_addr_t, 4>{0, FI_ADDR_NOTAVAIL, 1, 2});
    CHECK(errors == std::array{0, FI_EINVAL, 0, 0});
}

TEST(an_index_that_is_not_in_use_cannot_be_looked_up_or_removed)
{
    const Endpoint endpoint;
    endpoint.insert(endpoint.name());
    CHECK_EQ(remove(endpoint, {0}), 0);
    for (const fi_addr_t address : {fi_addr_t{0}, fi_addr_t{1}, FI_ADDR_NOTAVAIL}) {
        Name name(name_size);
        std::size_t length = name.size();
        CHECK_EQ(fi_av_lookup(endpoint.av(), address, name.data(), &length), -FI_EINVAL);
        CHECK_EQ(remove(endpoint, {address}), -FI_EINVAL);
    }
}

TEST(lookup_cuts_a_name_to_the_room_and_gives_its_length)
{
    const Endpoint endpoint;
    const Name name = endpoint.name();
    Bytes buffer = blank(name_size);
    std::size_t length = 10;
    CHECK_EQ(fi_av_lookup(endpoint.av(), endpoint.insert(name), buffer.data(), &length), 0);
    CHECK_EQ(length, name_size);
    check_same(ByteView{buffer}.first(10), ByteView{name}.first(10));
    check_blank(ByteView{buffer}.subspan(10));
}

TEST(straddr_shows_the_host_and_gives_the_room_that_it_needs)
{
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        const Endpoint endpoint{{.addr_format = format}};
        const Name name = endpoint.name();
        std::array<char, 512> whole{};
        std::size_t length = whole.size();
        CHECK(fi_av_straddr(endpoint.av(), name.data(), whole.data(), &length) == whole.data());
        CHECK_CONTAINS(whole.data(), "127.0.0.1");
        CHECK_EQ(length, std::strlen(whole.data()) + 1);

        std::array<char, 6> cut{};
        length = cut.size();
        fi_av_straddr(endpoint.av(), name.data(), cut.data(), &length);
        CHECK_EQ(length, std::strlen(whole.data()) + 1);
        CHECK_EQ(std::string(whole.data(), cut.size() - 1), cut.data());
    }
}

TEST(insertsvc_takes_an_address_as_it_is_printed)
{
    const std::string port = free_port();
    Endpoint server{{.node = "127.0.0.1", .service = port.c_str()}};
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        for (const char* host : {"fi_sockaddr_in://127.0.0.1:", "weft://127.0.0.1:"}) {
            Endpoint client{{.addr_format = format}};
            const std::string text = host + port;
            CHECK_EQ(fi_av_insertsvc(client.av(), text.c_str(), nullptr, nullptr, 0, nullptr), 1);
            const std::string again = printed(client, 0);
            CHECK_EQ(remove(client, {0}), 0);
            CHECK_EQ(fi_av_insertsvc(client.av(), again.c_str(), nullptr, nullptr, 0, nullptr), 1);
            check_delivered(client.send(0, 8), server.receive(8));
        }
    }
    CHECK_EQ(
        fi_av_insertsvc(server.av(), "fi_sockaddr_in6://[::1]:5", nullptr, nullptr, 0, nullptr), 1);
    CHECK_CONTAINS(printed(server, 0), "[::1]:5");
}

TEST(insertsvc_inserts_nothing_for_text_that_is_no_address)
{
    resolve_only("");
    const Endpoint endpoint;
    for (const char* text : {"", "127.0.0.1", "weft://", "weft://127.0.0.1", "weft://127.0.0.1:",
                             "weft://127.0.0.1:65536", "weft://127.0.0.1:5x", "weft://:5",
                             "fi_sockaddr_in6://[::1:5", "fi_addr_psmx://127.0.0.1:5"}) {
        const Note note{"text", text};
        CHECK_LE(fi_av_insertsvc(endpoint.av(), text, nullptr, nullptr, 0, nullptr), 0);
    }
    CHECK_EQ(endpoint.insert(endpoint.name()), 0);
}

TEST(a_symmetric_range_counts_through_the_ports_of_each_node_in_turn)
{
    for (const std::uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
        check_range_is(
            {"127.0.1.255", 2, "65534", 2},
            {"127.0.1.255:65534", "127.0.1.255:65535", "127.0.2.0:65534", "127.0.2.0:65535"},
            format);
    }
    check_range_is({"2001:db8::ffff", 2, "7", 1}, {"[2001:db8::ffff]:7", "[2001:db8::1:0]:7"});
    check_range_is({"127.0.0.1", 0, "7", 3}, {});
}

TEST(a_range_of_host_names_keeps_the_width_of_their_numbers)
{
    resolve_only("127.0.0.9 rack2n009\n127.0.0.5 rack2n010\n127.0.0.7 n9\n127.0.0.3 n10\n"
                 "127.0.0.4 head\n");
    check_range_is({"rack2n009", 2, "80", 2},
                   {"127.0.0.9:80", "127.0.0.9:81", "127.0.0.5:80", "127.0.0.5:81"});
    check_range_is({"n9", 2, "80", 1}, {"127.0.0.7:80", "127.0.0.3:80"});
    check_range_is({"head", 1, "80", 2}, {"127.0.0.4:80", "127.0.0.4:81"});

    const Endpoint endpoint;
    CHECK_EQ((Range{"head", 2, "80", 1}.insert_into(endpoint)), -FI_EINVAL);
    std::array<fi_addr_t, 3> addresses{};
    CHECK_EQ((Range{"n8", 3, "80", 1}.insert_into(endpoint, addresses.data())), 2);
    CHECK(addresses == std::array<fi_addr_t, 3>{FI_ADDR_NOTAVAIL, 0, 1});
}

TEST(a_range_past_the_last_port_or_address_inserts_nothing)
{
    const Endpoint endpoint;
    for (const Range& range :
         {Range{"127.0.0.1", 1, "65535", 2}, Range{"255.255.255.254", 3, "1", 1},
          Range{"ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", 2, "1", 1},
          Range{"127.0.0.1", SIZE_MAX / 2 + 2, "1", 2}, Range{"127.0.0.1", 1, "2", SIZE_MAX}}) {
        const Note note{"node", range.node};
        CHECK_EQ(range.insert_into(endpoint), -FI_EINVAL);
    }
    CHECK_EQ(endpoint.insert(endpoint.name()), 0);
}

TEST(a_peer_in_a_range_is_reached_recognised_and_removed_like_any_other)
{
    enter_private_host();
    Endpoint rank{{.node = "127.0.0.2", .service = "5001"}};
    Endpoint endpoint;
    CHECK_EQ((Range{"127.0.0.1", 3, "5000", 3}.insert_into(endpoint)), 9);
    CHECK_EQ(
        check_delivered(rank.send(rank.insert(endpoint.name()), 8), endpoint.receive(8)).source, 4);
    check_delivered(endpoint.send(4, 8), rank.receive(8));

    CHECK_EQ(remove(endpoint, {4, 2}), 0);
    CHECK_EQ(check_delivered(rank.send(0, 8), endpoint.receive(8)).source, FI_ADDR_NOTAVAIL);
    std::array<fi_addr_t, 3> addresses{};
    CHECK_EQ((Range{"127.0.0.4", 1, "5000", 3}.insert_into(endpoint, addresses.data())), 3);
    CHECK(addresses == std::array<fi_addr_t, 3>{2, 4, 9});
    CHECK_CONTAINS(printed(endpoint, 4), "127.0.0.4:5001");
    CHECK_CONTAINS(printed(endpoint, 5), "127.0.0.2:5002");
}

TEST(the_ranges_of_a_large_job_take_at_most_32_bytes_for_each_peer)
{
    check_a_large_job_is_cheap([](const Endpoint& endpoint, std::size_t count) {
        const Range job{"127.1.0.0", count / ranks_of_a_host, "5000", ranks_of_a_host};
        CHECK_EQ(job.insert_into(endpoint), count);
        CHECK_CONTAINS(printed(endpoint, C + 300 * ranks_of_a_host + 7), "127.1.1.44:5007");
    });
}

TEST(the_names_of_a_large_job_take_at_most_32_bytes_each)
{
    check_a_large_job_is_cheap(insert_made_up_names);
}

TEST(endpoints_share_a_vector_and_a_queue)
{
    Endpoint owner;
    Owned<fid_ep> guest = owner.domain().open_endpoint();
    CHECK_EQ(fi_ep_bind(guest.get(), &owner.av()->fid, 0), 0);
    CHECK_EQ(fi_ep_bind(guest.get(), &owner.send_cq()->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(guest.get()), 0);
    Name guests_name(name_size);
    std::size_t length = name_size;
    CHECK_EQ(fi_getname(&guest->fid, guests_name.data(), &length), 0);
    const fi_addr_t to_owner = owner.insert(owner.name());
    const fi_addr_t to_guest = owner.insert(guests_name);

    Op& receive = owner.incoming(MiB);
    CHECK_EQ(fi_recv(guest.get(), receive.data(), MiB, nullptr, to_owner, &receive), 0);
    CHECK_EQ(check_delivered(owner.send(to_guest, MiB, untagged), receive).source, to_owner);

    guest.reset(); // The queue must no longer drive it.
    check_delivered(owner.send(to_owner, 8), owner.receive(8));
}

// Open MPI removes its peers before it closes.
TEST_PAIR(a_send_still_arrives_after_its_address_is_removed)
{
    const Op& send = a.inject(B, inject_size);
    CHECK_EQ(remove(a, {B}), 0);
    a.close();
    check_received(b.receive(inject_size), send);
}

} // namespace weft::test
