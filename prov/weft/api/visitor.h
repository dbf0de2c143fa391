// One incoming connection, from accept() to the end of its handshake.
#pragma once

#include "api/dialler.h"

namespace weft {

// Its calls throw an Error, having told the caller what they can, if the caller is to be dropped.
class Visitor {
public:
    // `on_ready` is told when to call advance().
    Visitor(Transport& transport, const Identity& identity, Dialler& dialler, LinkKind link,
            Fd socket, std::function<void()> on_ready);

    ~Visitor() { --in_process; }
    Visitor(const Visitor&) = delete;
    Visitor& operator=(const Visitor&) = delete;

    static std::size_t count_in_process() { return in_process; }

    LinkKind link() const { return link_; }
    Instant arrived() const { return arrived_; }
    bool is_proven() const { return standing_.has_value(); }

    // Returns whether the caller has been dealt with. One that is proven and has not is waiting for
    // the outcome of a dial, or of a call by verbs.
    bool advance();

private:
    void take_hello();
    bool accepts(const Proof& proof, const std::optional<Credential>& credential);
    void take_proof();
    bool resumes() const { return hello_->flags & Greeting::resumes; }
    bool is_overtaken(const Contact& contact) const;
    bool has_tried_verbs(Contact& contact);
    bool decide();
    void welcome_or_forget(Contact& contact);
    Rails choose_rails(Contact& contact);
    void welcome(Contact& contact);
    [[noreturn]] void turn_away(Verdict refusal, std::string_view cause) const;

    static std::atomic<std::size_t> in_process;
    static const Uninherited none_in_children;

    Transport& transport_;
    const Identity& identity_;
    Dialler& dialler_;
    LinkKind link_;
    Instant arrived_ = Clock::now();
    HandshakeSocket socket_;
    std::optional<Greeting> hello_;
    Greeting challenge_;
    std::optional<Pact> pact_;
    std::optional<Standing> standing_;
    Rails rails_{}; // that the caller has offered, until they are called
    VerbsAgent::Connection verbs_;
};

// It says nothing about this endpoint.
void send_refusal(int socket, Verdict refusal) noexcept;

} // namespace weft
