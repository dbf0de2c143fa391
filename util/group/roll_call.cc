#include "roll_call.h"

#include "control_channel.h"
#include "text.h"

#include <bit>

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

// A rank's own thread answers, however busy its program is.
constexpr auto time_to_answer = 1s;
// Most ranks time out together. Low ones go first, which spares the others from asking everybody.
constexpr auto head_start = 20ms;

} // namespace

DetachedTask RollCall::hold(std::uint64_t collective, std::chrono::milliseconds timeout)
{
    if (std::exchange(is_held_, true))
        co_return;
    const auto is_stuck = [&] {
        return !comm_.has_failed() && comm_.collectives_ended() <= collective;
    };
    try {
        const auto place = std::bit_width(static_cast<unsigned>(comm_.rank()));
        Timer turn{comm_.progress(), after(head_start * place)};
        co_await turn;
        Timer others{comm_.progress(), others_verdict_};
        co_await others;
        if (is_stuck())
            co_await ask_all();
        if (is_stuck())
            comm_.fail(verdict(collective, timeout));
    } catch (...) {
        comm_.handle_exception();
    }
    is_held_ = false;
}

Task RollCall::ask_all()
{
    started_.assign(static_cast<std::size_t>(comm_.size()), std::nullopt);
    unanswered_ = started_.size();
    for (int rank = 0; rank < comm_.size(); ++rank)
        tell(rank, true);
    Timer last_answer{comm_.progress(), after(time_to_answer)};
    last_answer_ = &last_answer;
    co_await last_answer;
    last_answer_ = nullptr;
}

DetachedTask RollCall::tell(int to, bool is_question)
{
    using enum ControlChannel::Kind;
    const std::string body = detail::serialize(comm_.collectives_started());
    FabricOp op;
    comm_.control().post(op, to, is_question ? question : answer, body);
    co_await op;
}

void RollCall::on_question(int from)
{
    others_verdict_ = after(time_to_answer + 100ms);
    tell(from, false);
}

void RollCall::on_answer(int from, std::string_view body)
{
    if (!last_answer_ || started_[from] || body.size() != sizeof(std::uint64_t))
        return;
    started_[from] = detail::deserialize<std::uint64_t>(body);
    if (--unanswered_ == 0)
        last_answer_->expire_by({});
}

Error RollCall::verdict(std::uint64_t collective, std::chrono::milliseconds timeout) const
{
    std::vector<int> absent;
    std::vector<int> silent;
    for (int rank = 0; rank < comm_.size(); ++rank) {
        if (!started_[rank])
            silent.push_back(rank);
        else if (*started_[rank] <= collective)
            absent.push_back(rank);
    }

    std::string text = concat("a collective has reached its timeout of ", timeout, ": ");
    if (!absent.empty())
        text += concat(list_ranks(absent), absent.size() == 1 ? " has" : " have", " not started it",
                       silent.empty() ? "" : ", and ");
    if (!silent.empty())
        text += concat(list_ranks(silent), silent.size() == 1 ? " does" : " do", " not answer");
    if (absent.empty() && silent.empty())
        text += "all ranks have started it, and it is too slow";
    absent.insert(absent.end(), silent.begin(), silent.end());
    return {Cause::timeout, text, std::move(absent)};
}

} // namespace weft::runtime
