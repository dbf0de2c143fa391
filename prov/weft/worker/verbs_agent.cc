#include "worker/verbs_agent.h"

#include "base/log.h"

namespace weft {

using namespace std::chrono_literals;

VerbsAgent::VerbsAgent(const Settings& settings, std::span<const verbs::Adapter> adapters,
                       Engine& engine, Poller<WatchedSocket>& control, LinkCounters& counters,
                       std::function<void()> on_opened)
    : settings_(settings), adapters_(adapters), engine_(engine), control_(control),
      counters_(counters), on_opened_(std::move(on_opened))
{}

verbs::Link& VerbsAgent::opened_link()
{
    if (link_)
        return *link_;
    if (failure_ && Clock::now() < tries_again_at_)
        throw *failure_;
    try {
        // The kernel repeats a call that is lost only after 4.3 s.
        const verbs::Link::Options options{
            .call_time = std::max<Duration>(settings_.timeout / 3, 10s),
            .patience = std::clamp<Duration>(settings_.timeout / 3, 2s, 30s),
            .dscp = settings_.dscp};
        link_ = verbs::Link::open(adapters_, options, *this, control_, counters_);
    } catch (const Error& error) {
        failure_ = error;
        tries_again_at_ = Clock::now() + 100ms;
        throw;
    }
    on_opened_();
    return *link_;
}

bool VerbsAgent::allows_tcp(const Greeting& greeting) const
{
    return settings_.allows(LinkKind::tcp) && !(greeting.flags & Greeting::shuns_tcp);
}

template <class Make>
VerbsAgent::Connection VerbsAgent::try_make(PeerConnection& peer, const Greeting& greeting,
                                            Make make)
{
    std::string& fault = peer.resume.verbs_fault;
    const bool is_better = settings_.prefers(LinkKind::verbs, LinkKind::tcp) && fault.empty();
    if (!has_adapters() || !(greeting.flags & Greeting::has_verbs) ||
        (allows_tcp(greeting) && !is_better))
        return nullptr;
    try {
        return make(opened_link());
    } catch (const Error& error) {
        fault = error.what();
        return nullptr;
    }
}

VerbsAgent::Connection VerbsAgent::expect(PeerConnection& peer, const Greeting& greeting,
                                          const SessionKey& session_key)
{
    return try_make(peer, greeting, [&](verbs::Link& link) {
        if (link.rails() == Rails{})
            throw Error(ENETDOWN, "every port is down");
        return link.expect(session_key.rail_tokens());
    });
}

VerbsAgent::Connection VerbsAgent::call(PeerConnection& peer, const Greeting& greeting,
                                        const SessionKey& session_key, const Rails& rails)
{
    if (rails == Rails{})
        return nullptr;
    return try_make(peer, greeting,
                    [&](verbs::Link& link) { return link.call(session_key.rail_tokens(), rails); });
}

void VerbsAgent::check_tcp_is_allowed(const PeerConnection& peer, const Greeting& greeting) const
{
    if (allows_tcp(greeting))
        return;
    const std::string& fault = peer.resume.verbs_fault;
    const std::string cause = !fault.empty()   ? concat("verbs fails (", fault, ")")
                              : has_adapters() ? "it has no verbs"
                                               : "this side has no verbs";
    throw Error(ENOLINK, cause, ", and FI_WEFT_LINKS rules out tcp");
}

void VerbsAgent::on_unanswered(PeerConnection& peer, verbs::Connection& connection)
{
    constexpr unsigned most_late_answers = 3;
    ResumeState& resume = peer.resume;
    if (!connection.has_been_called())
        resume.verbs_fault = "the peer's calls do not get through";
    else if (++resume.late_answers >= most_late_answers)
        resume.verbs_fault = "the answers to the peer's calls do not get through";
    else
        resume.verbs_fault.clear();
}

void VerbsAgent::tell(std::string_view text)
{
    std::exchange(has_given_notice_, true) ? log::warn(text) : log::notice(text);
}

void VerbsAgent::on_opened_on_tcp(PeerConnection& peer)
{
    if (peer.resume.verbs_fault.empty() || std::exchange(peer.resume.has_told_of_fault, true))
        return;
    tell(
        concat(peer.label(), ": goes over TCP, since verbs has failed: ", peer.resume.verbs_fault));
}

} // namespace weft
