// The server's side of the tracker's protocol.
#include "tracker.h"

#include "tagged.h"
#include "text.h"

namespace weft::runtime::tracker {

namespace {

using namespace std::chrono_literals;

// For clients to show that they still live, and for replies to leave.
constexpr auto brief_wait = 2s;
constexpr std::size_t most_refusals_told = 4;

class Tracker {
public:
    Tracker(const HostAndPort& place, const AccessPolicy& policy, const Name& own, int size,
            std::chrono::milliseconds timeout)
        : place_{place}, policy_{policy}, own_{own}, size_{size}, deadline_{after(timeout)}
    {}

    ~Tracker()
    {
        await_sends();
        progress_.close(lock_);
    }

    std::vector<Name> run()
    {
        do {
            while (std::ssize(clients_) + 1 < size_)
                receive_request();
        } while (drop_dead(clients_.begin(), clients_.end()));

        std::vector<Name> names{own_};
        for (const auto& [rank, client] : clients_)
            names.push_back(client.name);
        send_to_all({reinterpret_cast<const char*>(names.data()), names.size() * sizeof(Name)},
                    tag_of_names);
        return names;
    }

private:
    struct Client {
        fi_addr_t address;
        Name name;
        Instant deadline;
    };
    using Clients = std::map<int, Client>;
    struct Send {
        std::shared_ptr<const std::string> body;
        FabricOp op{};
    };

    void receive_request()
    {
        FabricOp& op = incoming_.emplace();
        post_receive(progress_, op, {&request_, sizeof request_}, FI_ADDR_UNSPEC, JoinRequest::tag);
        const auto has_come = [&] { return op.is_signalled(); };
        // A client that gives up would take the others' knowledge of who is missing with it.
        while (!progress_.wait_until(lock_, has_come, std::min(deadline_, clients_deadline_))) {
            if (Clock::now() >= deadline_ || !drop_dead(clients_.begin(), clients_.end()))
                time_out();
        }
        check(op.was_refused ? -op.error : 0, "wait for the other ranks");
        if (op.error == 0 && op.entry.len == sizeof request_)
            on_request(request_);
        if (Clock::now() >= deadline_ && std::ssize(clients_) + 1 < size_)
            time_out();
    }

    void on_request(const JoinRequest& request)
    {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        try {
            address = progress_.endpoint().insert({&request.reply_to, 1});
        } catch (const Error&) {
            return; // It is no rank, and there is nobody to answer.
        }
        if (const std::optional<Error> refusal = check_request(request, address)) {
            if (refusals_.size() < most_refusals_told)
                refusals_.insert(refusal->what());
            send_to(address, std::make_shared<std::string>(encode_error(*refusal)), tag_of_refusal);
            return;
        }
        const Instant deadline = after(std::chrono::milliseconds{request.timeout_ms});
        clients_[request.rank] = {address, request.name, deadline};
        clients_deadline_ = std::min(clients_deadline_, deadline);
    }

    std::optional<Error> check_request(const JoinRequest& request, fi_addr_t address)
    {
        const auto object = [&](Cause cause, const auto&... parts) {
            return Error{cause,
                         concat("a process has called as rank ", request.rank, parts...),
                         {request.rank}};
        };
        if (policy_.needs_shared_memory && !progress_.endpoint().shares_memory_with(address))
            return object(Cause::invalid, ", but not through shared memory, so it may be another ",
                          "user's; ", advice_on_keys);
        if (request.version != protocol_version)
            return object(Cause::mismatch, " in version ", request.version,
                          " of the group protocol, and rank 0 speaks ", protocol_version);
        if (request.size != size_)
            return object(Cause::mismatch, " of ", request.size, ", and rank 0 has the size ",
                          size_);
        if (request.rank <= 0 || request.rank >= size_)
            return object(Cause::invalid, ", which is none of ", size_, " that rank 0 waits for");
        const auto holder = clients_.find(request.rank);
        if (holder != clients_.end() && !drop_dead(holder, std::next(holder)))
            return object(Cause::duplicate, ", which another has taken");
        return std::nullopt;
    }

    // A restarted process can then take a dead one's rank. Returns whether any were dead.
    bool drop_dead(Clients::iterator first, Clients::iterator end)
    {
        std::vector<std::pair<int, std::shared_ptr<Send>>> probes;
        for (; first != end; ++first)
            probes.emplace_back(first->first,
                                send_to(first->second.address, nothing_, JoinRequest::tag));
        await_sends();

        const std::size_t count = clients_.size();
        for (const auto& [rank, probe] : probes) {
            if (probe->op.error != 0)
                clients_.erase(rank);
        }
        if (clients_.size() == count)
            return false;
        clients_deadline_ = never;
        for (const auto& [rank, client] : clients_)
            clients_deadline_ = std::min(clients_deadline_, client.deadline);
        return true;
    }

    [[noreturn]] void time_out()
    {
        std::vector<int> missing;
        for (int rank = 1; rank < size_; ++rank) {
            if (!clients_.contains(rank))
                missing.push_back(rank);
        }
        const auto waited = std::chrono::round<std::chrono::milliseconds>(Clock::now() - start_);
        std::string text = concat("the tracker at ", place_.text(), " has waited ", waited, " for ",
                                  list_ranks(missing), " of ", size_, policy_.remark);
        for (const std::string& refusal : refusals_)
            text += "; " + refusal;
        const Error error{Cause::timeout, text, missing};
        send_to_all(encode_error(error), tag_of_refusal);
        throw Error{error};
    }

    std::shared_ptr<Send> send_to(fi_addr_t to, std::shared_ptr<const std::string> body,
                                  std::uint64_t tag)
    {
        forget_ended_sends();
        Send& send = *sends_.emplace_back(new Send{std::move(body)});
        post_send(progress_, send.op, {send.body->data(), send.body->size()}, to, tag, 0,
                  FI_TRANSMIT_COMPLETE);
        return sends_.back();
    }

    void send_to_all(std::string body, std::uint64_t tag)
    {
        const auto shared = std::make_shared<std::string>(std::move(body));
        for (const auto& [rank, client] : clients_)
            send_to(client.address, shared, tag);
    }

    void forget_ended_sends()
    {
        while (!sends_.empty() && sends_.front()->op.is_signalled())
            sends_.pop_front();
    }

    void await_sends()
    {
        const auto have_left = [&] {
            forget_ended_sends();
            return sends_.empty();
        };
        progress_.wait_until(lock_, have_left, after(brief_wait));
    }

    const HostAndPort place_;
    const AccessPolicy policy_;
    const Name own_;
    const int size_;
    const Instant start_ = Clock::now();
    const Instant deadline_;
    const std::shared_ptr<const std::string> nothing_ = std::make_shared<std::string>();

    Clients clients_;
    Instant clients_deadline_ = never;
    std::set<std::string> refusals_;

    JoinRequest request_;
    std::optional<FabricOp> incoming_;
    std::deque<std::shared_ptr<Send>> sends_;
    ProgressEngine progress_{&policy_.listen_at};
    ProgressEngine::Lock lock_ = progress_.lock();
};

} // namespace

std::vector<Name> serve(const HostAndPort& place, const AccessPolicy& policy, const Name& own,
                        int size, std::chrono::milliseconds timeout)
{
    return Tracker{place, policy, own, size, timeout}.run();
}

} // namespace weft::runtime::tracker
