#include "operation.h"

#include "wait.h"

namespace weft::test {
namespace {

std::string describe(const Completion& entry)
{
    if (entry.err == 0)
        return "success";
    return std::string{fi_strerror(entry.err)} + " (" + entry.text + ")";
}

} // namespace

void Op::on_completion(Completion entry)
{
    if (done())
        fail("an operation completed again, with " + describe(entry));
    const bool last =
        !multi_receive || (entry.flags & FI_MULTI_RECV) != 0 || entry.err == FI_ECANCELED;
    last ? mirror.retire() : mirror.reconcile();
    if (runs_on_device())
        entry.buf = Mirror::original_of(entry.buf);
    entries.push_back(std::move(entry));
    done_.store(last, std::memory_order_release);
}

bool Op::has_begun() const
{
    const Bytes untouched = blank(8);
    mirror.reconcile(untouched.size());
    return !std::equal(untouched.begin(), untouched.end(), buffer.begin());
}

void Op::reuse(std::size_t capacity)
{
    buffer = blank(capacity);
    mirror.follow();
    entries.clear();
    done_ = false;
}

void Op::scribble()
{
    for (std::uint8_t& byte : buffer)
        byte = static_cast<std::uint8_t>(~byte);
    mirror.reconcile();
}

const Completion& finishes(const Op& op, Where where)
{
    wait_until([&] { return op.done(); }, where);
    return op.entries.back();
}

const Completion& succeeds(const Op& op, Where where)
{
    const Completion& entry = finishes(op, where);
    if (entry.err != 0)
        fail("expected success, but got " + describe(entry), where);
    return entry;
}

const Completion& fails_with(int error, const Op& op, Where where)
{
    const Completion& entry = finishes(op, where);
    if (entry.err != error)
        fail(std::string{"expected "} + fi_strerror(error) + ", but got " + describe(entry), where);
    return entry;
}

const Completion& check_received(const Op& receive, std::size_t size, std::uint64_t seed,
                                 Where where)
{
    const Completion& entry = succeeds(receive, where);
    if (entry.len != size)
        fail("received " + std::to_string(entry.len) + " bytes, not " + std::to_string(size),
             where);
    const ByteView bytes{receive.buffer};
    check_pattern(bytes.first(size), seed, where);
    check_blank(bytes.subspan(size), where);
    return entry;
}

const Completion& check_received(const Op& receive, const Op& send, Where where)
{
    return check_received(receive, send.size(), send.seed, where);
}

const Completion& check_delivered(const Op& send, const Op& receive, Where where)
{
    succeeds(send, where);
    return check_received(receive, send, where);
}

void check_pending(const Op& op, Where where)
{
    settle();
    if (op.done())
        fail("expected no completion, but got " + describe(op.entries.back()), where);
}

} // namespace weft::test
