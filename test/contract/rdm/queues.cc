// Completion queues: formats, selective completion, overflow, waits and error entries.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

#include <cstring>

namespace weft::test {

namespace {

// Reads b's queue directly, once it holds something.
ssize_t read_when_ready(Pair& pair, void* entries, std::size_t count)
{
    pair.b.detach();
    ssize_t result = 0;
    wait_until(
        [&] { return (result = fi_cq_read(pair.b.receive_cq(), entries, count)) != -FI_EAGAIN; });
    return result;
}

// Leaves one FI_ETRUNC entry at the head of b's queue, and reads it with this err_data.
fi_cq_err_entry read_truncation(Pair& pair, void* err_data, std::size_t err_data_size)
{
    pair.b.detach();
    const Transfer transfer = pair.start(Arrival::expected, 8, 4);
    fi_cq_tagged_entry unused{};
    CHECK_EQ(read_when_ready(pair, &unused, 1), -FI_EAVAIL);

    fi_cq_err_entry entry{};
    entry.err_data = err_data;
    entry.err_data_size = err_data_size;
    CHECK_EQ(fi_cq_readerr(pair.b.receive_cq(), &entry, 0), 1);
    CHECK_EQ(entry.op_context, &transfer.receive);
    CHECK_EQ(entry.err, FI_ETRUNC);
    return entry;
}

Transfer start_plain_calls(Pair& pair, std::size_t size)
{
    Op& send = pair.a.outgoing(size);
    Op& receive = pair.b.incoming(size);
    CHECK_EQ(fi_trecv(pair.b.rx(), receive.data(), size, nullptr, A, 0, 0, &receive), 0);
    post([&] { return fi_tsend(pair.a.ep(), send.data(), size, nullptr, B, 0, &send); });
    return {send, receive};
}

void check_arrives_silently(Pair& pair, const Transfer& transfer)
{
    wait_until([&] { return transfer.receive.buffer == transfer.send.buffer; });
    pair.check_round_trip();
    check_pending(transfer.send);
    check_pending(transfer.receive);
}

} // namespace

TEST_ON_EACH_LINK(each_format_writes_its_own_fields_and_no_more)
{
    for (const fi_cq_format format : {FI_CQ_FORMAT_UNSPEC, FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_MSG,
                                      FI_CQ_FORMAT_DATA, FI_CQ_FORMAT_TAGGED}) {
        const Note note{"format", format};
        Pair pair{{.cq_format = format}};
        constexpr std::size_t count = 3;
        const std::size_t size = entry_size(format);
        std::vector<Transfer> transfers;
        transfers.reserve(count + 1);
        for (std::uint64_t i = 0; i < count + 1; ++i) // One more than is asked for.
            transfers.push_back({pair.send_ahead(10 + i, {.tag = 20 + i, .data = 30 + i}),
                                 pair.b.incoming(10 + i)});
        for (const Transfer& transfer : transfers)
            pair.b.start_receive(transfer.receive, {.ignore = any_tag});

        Bytes raw = blank((count + 1) * size);
        CHECK_EQ(read_when_ready(pair, raw.data(), count), count);
        check_blank(ByteView{raw}.last(size));
        for (std::uint64_t i = 0; i < count; ++i) {
            const std::uint64_t flags = FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA;
            const fi_cq_tagged_entry expected{
                &transfers[i].receive, flags, 10 + i, nullptr, 30 + i, 20 + i};
            fi_cq_tagged_entry entry = expected;
            std::memcpy(&entry, &raw[i * size], size);
            entry.buf = nullptr; // Defined only for FI_MULTI_RECV.
            CHECK_EQ(std::memcmp(&entry, &expected, sizeof entry), 0);
            check_pattern(transfers[i].receive.buffer, transfers[i].send.seed);
        }
    }
}

TEST_PAIR(an_empty_queue_has_neither_entries_nor_errors)
{
    fi_cq_tagged_entry entry{};
    fi_cq_err_entry error{};
    CHECK_EQ(fi_cq_read(b.receive_cq(), &entry, 1), -FI_EAGAIN);
    CHECK_EQ(fi_cq_readerr(b.receive_cq(), &error, 0), -FI_EAGAIN);
}

TEST_PAIR(a_read_of_no_entries_makes_progress_and_takes_none)
{
    b.detach();
    const Transfer transfer = start(Arrival::expected, rendezvous_sized(), rendezvous_sized());
    wait_until([&] {
        const ssize_t result = fi_cq_read(b.receive_cq(), nullptr, 0);
        CHECK(result == 0 || result == -FI_EAGAIN);
        return transfer.send.done();
    });
    b.attach();
    check_delivered(transfer.send, transfer.receive);
}

TEST_PAIR(waiting_messages_are_read_in_order_and_no_read_gets_more_than_it_asks_for)
{
    check_round_trip();
    b.detach();
    for (const std::size_t most : {1, 3, 64}) {
        const Note note{"entries for each read", most};
        std::deque<Transfer> transfers;
        for (const std::size_t size : {8, 0, 32, 33, 1, 256, 257, 5000, 8, 20'000, 8})
            transfers.push_back(
                start(Arrival::expected, size, size, {.tag = size, .data = 7}, {.tag = size}));
        for (auto next = transfers.begin(); next != transfers.end();) {
            std::vector<fi_cq_tagged_entry> entries(most + 1);
            const ssize_t count = read_when_ready(*this, entries.data(), most);
            CHECK(count > 0 && entries[most].op_context == nullptr);
            for (const fi_cq_tagged_entry& entry : std::span{entries}.first(count)) {
                const Transfer& transfer = *next++;
                CHECK(entry.op_context == &transfer.receive && entry.data == 7);
                CHECK(entry.len == transfer.send.size() && entry.tag == entry.len);
                CHECK_EQ(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
                check_pattern(transfer.receive.buffer, transfer.send.seed);
            }
        }
    }
}

TEST(a_local_peer_that_never_pauses_does_not_keep_another_waiting)
{
    const Setting only_shm{"FI_WEFT_LINKS", "shm"};
    for (const int ahead : {1, 4}) {
        const Note note{"messages ahead", ahead};
        Pair pair;
        Endpoint c;
        pair.admit(c);
        pair.check_round_trip();
        check_delivered(c.send(B, 8), pair.b.receive(8));

        const auto send_from_a = [&] {
            pair.b.receive(8, {.source = A});
            pair.a.inject(B, 8);
        };
        for (int sent = 0; sent < ahead; ++sent)
            send_from_a();
        const Op& awaited = pair.b.receive(8, {.source = C});
        c.inject(B, 8);
        fi_cq_tagged_entry entry{};
        for (int reads = 0; entry.op_context != &awaited; ++reads) {
            CHECK_LT(reads, 12);
            CHECK_EQ(fi_cq_read(pair.b.receive_cq(), &entry, 1), 1);
            send_from_a();
        }
    }
}

TEST(one_read_finds_a_local_message_behind_one_that_nobody_awaits)
{
    const Setting only_shm{"FI_WEFT_LINKS", "shm"};
    Pair pair;
    pair.check_round_trip();
    for (std::uint64_t tag = 1; tag <= 20; ++tag) {
        const Op& awaited = pair.b.receive(8, {.tag = tag});
        fi_cq_tagged_entry entry{};
        CHECK_EQ(fi_cq_read(pair.b.receive_cq(), &entry, 1), -FI_EAGAIN);
        pair.a.inject(B, 8, {.tag = 0});
        pair.a.inject(B, 8, {.tag = tag});
        CHECK_EQ(fi_cq_read(pair.b.receive_cq(), &entry, 1), 1);
        CHECK(entry.op_context == &awaited);
    }
}

TEST_PAIR(separate_queues_each_get_their_own_direction, .separate_queues = true)
{
    a.detach();
    const Op& receive = a.receive(8);
    const Op& reply = b.send(A, 8);
    const Op& send = a.send(B, 8);
    wait_until([&] { return a.poll(a.send_cq()), send.done(); });
    settle();
    a.poll(a.send_cq());
    CHECK(!receive.done());
    wait_until([&] { return a.poll(a.receive_cq()), receive.done(); });
    check_received(receive, reply);
}

TEST_PAIR(selective_queues_report_only_what_asks, .selective = true)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        check_arrives_silently(*this,
                               start(arrival, size, size, {.silent = true}, {.silent = true}));
        const Transfer loud = start(arrival, size, size);
        check_delivered(loud.send, loud.receive);
    });
}

TEST_PAIR(selective_queues_keep_plain_calls_silent, .selective = true)
{
    for_each_protocol(
        [&](std::size_t size) { check_arrives_silently(*this, start_plain_calls(*this, size)); });
}

TEST_PAIR(op_flags_ask_for_plain_calls_but_not_for_msg_calls_or_injects,
          .tx_op_flags = FI_COMPLETION, .rx_op_flags = FI_COMPLETION, .selective = true)
{
    const Transfer plain = start_plain_calls(*this, 8);
    check_delivered(plain.send, plain.receive);
    check_arrives_silently(*this,
                           start(Arrival::expected, 8, 8, {.silent = true}, {.silent = true}));
    check_received(b.receive(8), a.inject(B, 8));
    settle();
}

TEST_PAIR(selective_queues_report_errors_unasked, .selective = true)
{
    fails_with(FI_ETRUNC, start(Arrival::expected, 8, 4, {}, {.silent = true}).receive);
    Op& cancelled = b.receive(8, {.silent = true});
    CHECK_EQ(fi_cancel(&b.rx()->fid, &cancelled), 0);
    fails_with(FI_ECANCELED, cancelled);
}

// Receives of queued messages complete with no read in between, so all the entries pile up.
TEST_PAIR(a_tiny_queue_drops_nothing_and_keeps_errors_in_their_place, .cq_size = 2)
{
    constexpr std::size_t count = 3000;
    const auto is_cut = [](std::size_t i) { return i % 7 == 3 || i % 7 == 4; };
    std::vector<Transfer> transfers;
    transfers.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
        transfers.push_back({a.send(B, 8), b.incoming(is_cut(i) ? 4 : 8)});
    check_round_trip();
    for (const Transfer& transfer : transfers)
        b.start_receive(transfer.receive);

    const std::uint64_t first = finishes(transfers[0].receive).place;
    for (std::size_t i = 0; i < count; ++i) {
        const Completion& entry = finishes(transfers[i].receive);
        CHECK_EQ(entry.err, is_cut(i) ? FI_ETRUNC : 0);
        CHECK_EQ(entry.place, first + i);
        check_pattern(transfers[i].receive.buffer, transfers[i].send.seed);
        succeeds(transfers[i].send);
    }
}

TEST_PAIR(readerr_does_not_jump_over_a_successful_entry)
{
    const Op& whole = send_ahead(8);
    send_ahead(8);
    const Op& first = b.receive(8);
    const Op& second = b.receive(4);
    fi_cq_err_entry error{};
    CHECK_EQ(fi_cq_readerr(b.receive_cq(), &error, 0), -FI_EAGAIN);
    check_received(first, whole);
    fails_with(FI_ETRUNC, second);
}

TEST_PAIR(with_no_buffer_of_the_callers_err_data_is_the_providers_text)
{
    char ignored = 'x';
    const fi_cq_err_entry entry = read_truncation(*this, &ignored, 0);
    CHECK_EQ(ignored, 'x');
    CHECK(entry.err_data != nullptr && entry.err_data != &ignored);
    const std::string text = static_cast<const char*>(entry.err_data);
    CHECK(!text.empty());

    std::array<char, 512> copy{};
    fid_cq* cq = b.receive_cq();
    CHECK_EQ(text, fi_cq_strerror(cq, entry.prov_errno, entry.err_data, nullptr, 0));
    CHECK_EQ(text, fi_cq_strerror(cq, entry.prov_errno, entry.err_data, copy.data(), copy.size()));
    CHECK_EQ(text, copy.data());
}

TEST_PAIR(err_data_is_cut_to_the_callers_buffer_and_stays_a_string)
{
    const std::string whole = static_cast<char*>(read_truncation(*this, nullptr, 0).err_data);
    for (const std::size_t room : {1, 8, 500}) {
        const Note note{"room", room};
        Bytes buffer = blank(512);
        const fi_cq_err_entry entry = read_truncation(*this, buffer.data(), room);
        CHECK_EQ(entry.err_data, buffer.data());
        CHECK_EQ(entry.err_data_size, std::min(room, whole.size() + 1));
        check_blank(ByteView{buffer}.subspan(room));
        CHECK_EQ(buffer[entry.err_data_size - 1], 0);
        CHECK_EQ(whole.substr(0, room - 1), static_cast<char*>(entry.err_data));
    }
}

TEST_PAIR(a_missed_peek_and_a_cancelled_receive_never_touch_the_callers_err_data)
{
    b.detach();
    fid_cq* cq = b.receive_cq();
    for (const int code : {FI_ENOMSG, FI_ECANCELED}) {
        const Note note{"code", code};
        Op& op = b.receive(8, {.flags = code == FI_ENOMSG ? FI_PEEK : 0});
        if (code == FI_ECANCELED)
            CHECK_EQ(fi_cancel(&b.rx()->fid, &op), 0);

        fi_cq_err_entry entry{};
        CHECK_EQ(read_when_ready(*this, &entry, 1), -FI_EAVAIL);
        std::memset(&entry, 0x5a, sizeof entry); // as a stack may hold
        void* const wild = entry.err_data;
        CHECK_EQ(fi_cq_readerr(cq, &entry, 0), 1);
        CHECK_EQ(entry.op_context, &op);
        CHECK_EQ(entry.err, code);
        CHECK_EQ(entry.err_data, wild);
        CHECK_EQ(entry.err_data_size, 0);
        CHECK_EQ(std::string{fi_strerror(code)},
                 fi_cq_strerror(cq, entry.prov_errno, entry.err_data, nullptr, 0));
    }
}

TEST_PAIR(strerror_fits_a_short_buffer_and_needs_no_err_data)
{
    const fi_cq_err_entry entry = read_truncation(*this, nullptr, 0);
    Bytes buffer = blank(16);
    char* text = reinterpret_cast<char*>(buffer.data());
    fi_cq_strerror(b.receive_cq(), entry.prov_errno, entry.err_data, text, 5);
    check_blank(ByteView{buffer}.subspan(5));
    CHECK_EQ(std::strlen(text), 4);
    CHECK_NE(std::string{}, fi_cq_strerror(b.receive_cq(), entry.prov_errno, nullptr, nullptr, 0));
}

TEST_ON_EACH_LINK(sread_times_out_when_idle_and_returns_what_arrives)
{
    for (const fi_wait_obj wait_obj : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
        Pair pair{{.wait_obj = wait_obj}};
        fid_cq* cq = pair.b.receive_cq();
        fi_cq_tagged_entry entry{};
        for (const int timeout_ms : {0, 5})
            CHECK_EQ(fi_cq_sread(cq, &entry, 1, nullptr, timeout_ms), -FI_EAGAIN);

        const Transfer transfer = pair.start(Arrival::expected, 8, 8);
        fi_addr_t source = FI_ADDR_NOTAVAIL;
        CHECK_EQ(fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, -1), 1);
        CHECK_EQ(entry.op_context, &transfer.receive);
        CHECK_EQ(source, A);
        transfer.receive.mirror.reconcile();
        check_pattern(transfer.receive.buffer, transfer.send.seed);

        pair.start(Arrival::expected, 8, 4);
        CHECK_EQ(fi_cq_sread(cq, &entry, 1, nullptr, -1), -FI_EAVAIL);
    }
}

} // namespace weft::test
