// Endpoint names, and address vector calls.
#include "support/pair.h"

#include <rdma/fi_cm.h>

#include <cstring>

namespace weft::test {

namespace {

constexpr std::size_t name_size = 64;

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
    for (const std::size_t room : {0, 63}) {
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
