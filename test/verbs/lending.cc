// A message's buffer can be read by its receiver alone, and only while the transfer lasts.
#include "recorded.h"

#include <algorithm>

namespace weft::test {
namespace {

shim::Request last_read()
{
    const std::vector<shim::Request> requests = shim::record().requests;
    const auto found = std::find_if(requests.rbegin(), requests.rend(),
                                    [](auto& one) { return one.opcode == IBV_WR_RDMA_READ; });
    CHECK(found != requests.rend());
    return *found;
}

ibv_wc_status status_of_repeating(const shim::Request& read, std::size_t queue_pair)
{
    shim::repeat_read(read, queue_pair);
    std::optional<ibv_wc_status> status;
    wait_until([&] { return (status = shim::status_of_repeated_read()).has_value(); });
    return status.value_or(IBV_WC_GENERAL_ERR);
}

void check_no_remote_rights(ByteView buffer)
{
    for (const shim::Registration& one : registrations_of(buffer))
        CHECK_EQ(one.access & remote_access, 0);
}

} // namespace

TEST(the_key_of_a_finished_transfer_is_dead)
{
    const RecordedRail rail;
    for (const std::size_t size : {32 * KiB + 1, MiB}) {
        const Note note{"size", size};
        const Pages pages{MiB};
        WarmPair pair;
        pair.send_from(pages.bytes.first(size));
        const shim::Request read = last_read();
        CHECK_EQ(status_of_repeating(read, read.queue_pair), IBV_WC_REM_ACCESS_ERR);
    }
}

TEST(a_lent_buffer_is_refused_to_another_peer)
{
    const RecordedRail rail;
    WarmPair pair;
    Endpoint c{with_rma};
    pair.admit(c);
    warm_up(pair.a, A, c, C);
    const Op& for_c = c.receive(lent_sized);
    check_delivered(pair.a.send(C, lent_sized), for_c);
    const std::size_t of_c = last_read().queue_pair;

    shim::hold_next_read();
    const Transfer transfer = pair.start(Arrival::expected, lent_sized, lent_sized);
    wait_until(shim::is_holding_a_read);
    const shim::Request read = last_read();
    CHECK_NE(read.queue_pair, of_c);
    CHECK_EQ(status_of_repeating(read, of_c), IBV_WC_REM_ACCESS_ERR);
    CHECK_EQ(status_of_repeating(read, read.queue_pair), IBV_WC_SUCCESS);
    shim::release_held_read();
    check_delivered(transfer.send, transfer.receive);
}

TEST(a_refused_read_is_counted_by_the_side_that_was_refused)
{
    const RecordedRail rail;
    const Pages pages{lent_sized};
    WarmPair pair;
    pair.send_from(pages.bytes);
    CHECK_EQ(on_verbs(pair.b, Counter::access_errors), 0);
    shim::misdirect_next_read(last_read());
    pair.send_from(pages.bytes);
    CHECK_EQ(on_verbs(pair.b, Counter::access_errors), 1);
    CHECK_EQ(on_verbs(pair.a, Counter::access_errors), 0);
}

TEST(a_message_buffer_is_lent_through_a_window_and_has_no_remote_rights)
{
    const RecordedRail rail;
    const Pages pages{MiB};
    VerbsPair pair;
    for (const std::size_t size : {lent_sized, MiB}) {
        shim::forget_requests();
        pair.send_from(pages.bytes.first(size));
        CHECK_GT(number_of(IBV_WR_BIND_MW, shim::record().requests), 0);
        pair.receive_into(pages.bytes.first(size));
    }
    CHECK_GT(registrations_of(pages.bytes).size(), 0);
    check_no_remote_rights(pages.bytes);
}

TEST(without_windows_a_payload_is_copied_and_its_buffer_has_no_remote_rights)
{
    const RecordedRail rail{"no-windows"};
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    const auto requests = requests_during([&] {
        for (const std::size_t size : {lent_sized, zero_copy_sized}) {
            pair.send_from(pages.bytes.first(size));
            pair.receive_into(pages.bytes.first(size));
        }
    });
    CHECK_EQ(number_of(IBV_WR_RDMA_READ, requests) + number_of(IBV_WR_RDMA_WRITE, requests), 0);
    check_no_remote_rights(pages.bytes);
    check_stayed_on_verbs(pair.a);
}

} // namespace weft::test
