// Connected and datagram endpoints, listeners, and their events.
#pragma once

#include "support/network.h"
#include "support/window.h"

#include <rdma/fi_cm.h>

namespace weft::test {

// Limits that weft_endpoints(7) promises.
inline constexpr std::size_t cm_data_max = 256;
inline constexpr std::size_t datagram_max = 64512;

using SharedDomain = std::shared_ptr<const Domain>;

// A domain for endpoints of that type. `adjust` has the last word on the hints.
SharedDomain domain_for(fi_ep_type type, const Options& options = {},
                        const std::function<void(fi_info& hints)>& adjust = {});

// Runs the body on loopback with weft's own names, IPv4 and, where the host has it, IPv6.
void for_each_format(const std::function<void(const Options& options)>& body);

Name address_of(fid& object);
std::uint16_t port_of(const Name& address); // In any format.

// What fi_getinfo makes of a port on loopback, in the domain's format.
Name address_at(const Domain& domain, std::uint16_t port);

// As an ep_attr->auth_key.
std::function<void(fi_info&)> with_auth_key(const std::string& key);

struct Event {
    std::uint32_t kind = 0;
    int error = 0;
    const fid* source = nullptr;
    Info info{};        // Of a request.
    Bytes data{};       // Connection data, or err_data.
    std::string text{}; // From fi_eq_strerror.
};

class Events {
public:
    explicit Events(const Domain& domain) : eq_{domain.open_eq()} {}

    fid_eq* eq() const { return eq_.get(); }

    // Through fi_eq_sread if given a timeout.
    std::optional<Event> take(std::optional<int> timeout_ms = {},
                              std::size_t room_for_data = 2 * cm_data_max) const;

    // These wait for the next event.
    Event next(Where where = {}) const;
    Event expect(std::uint32_t kind, const fid& source, Where where = {}) const;

    void check_empty(Where where = {}) const; // Settles first.

private:
    Owned<fid_eq> eq_;
};

// An endpoint or a shared receive context, and the operations posted to it.
class Poster {
public:
    fid_ep* ep() const { return ep_.get(); }
    fid& id() const { return ep_->fid; }

    Op& outgoing(std::size_t size, std::optional<std::uint64_t> seed = {});
    Op& incoming(std::size_t capacity) { return ops_.emplace_back(blank(capacity), 0); }

    // One call each, which may be refused.
    ssize_t try_send(Op& op, const Envelope& envelope = {}) const;
    ssize_t try_receive(Op& op, const Envelope& envelope = {}) const;

    Op& send(std::size_t size, const Envelope& envelope = {}, Where where = {});
    Op& receive(std::size_t capacity, const Envelope& envelope = {}, Where where = {});

    void close() { ep_.reset(); }

    fi_addr_t peer = FI_ADDR_UNSPEC; // Where sends go.

protected:
    explicit Poster(SharedDomain domain) : domain_{std::move(domain)} {}

    SharedDomain domain_;
    mutable DeviceRegions regions_{*domain_};
    std::deque<Op> ops_;
    Owned<fid_ep> ep_;
};

// Hands one entry to its operation, through fi_cq_sreadfrom if given a timeout.
bool take_entry_from(fid_cq* cq, std::optional<int> timeout_ms = {});

struct Setup {
    fi_info* info = nullptr; // In place of the domain's.
    fid* shared = nullptr;   // A shared context to bind.
    fid_av* av = nullptr;    // In place of its own.
    bool own_events = true;
    bool enabled = true; // If it is for datagrams. fi_connect and fi_accept enable the others.
};

// An endpoint of the domain's type, with one queue of each kind, and a counter if the options ask.
class Side final : public Poster, public Polled {
public:
    explicit Side(SharedDomain domain, const Setup& setup = {});
    ~Side() override { close(); }

    const Domain& domain() const { return *domain_; }
    fid_av* av() const { return av_; }
    fid_cq* cq() const { return cq_.get(); }
    fid_cntr* counter() const { return counter_.get(); }
    std::uint64_t count(Counter which) const { return counters.total(which); }
    void await_count(Counter which, std::uint64_t value, Where where = {}) const;

    Name name() const { return address_of(id()); }
    fi_addr_t aim_at(const Name& name); // Inserts it, as `peer`.

    void connect(const Name& listener, ByteView data = {}) const;
    void accept(ByteView data = {}) const;
    Event expect(std::uint32_t kind, Where where = {}) const;
    Event expect_error(int error, Where where = {}) const;

    bool take_entry(std::optional<int> timeout_ms = {}) const
    {
        return take_entry_from(cq(), timeout_ms);
    }
    void poll() override;

    const Events events;

private:
    void open(const Setup& setup);

    Owned<fid_av> own_av_;
    fid_av* av_ = nullptr;
    Owned<fid_cq> cq_;
    Owned<fid_cntr> counter_;

public:
    const CountersView counters; // Last, since it opens the endpoint.
};

Owned<fid_pep> open_passive(const Domain& domain);

class Listener {
public:
    // `prepare` runs before fi_listen.
    explicit Listener(SharedDomain domain = domain_for(FI_EP_MSG),
                      const std::function<void(fid& passive)>& prepare = {});

    fid_pep* pep() const { return pep_.get(); }
    Event next_request(Where where = {}) const;
    void close() { pep_.reset(); }

    // Takes the caller through to FI_CONNECTED on both sides, and returns the other.
    std::unique_ptr<Side> admit(const Side& caller, Setup setup = {}, Where where = {}) const;
    // The same, for a caller that has called already, perhaps from another process.
    std::unique_ptr<Side> admit_next(Setup setup = {}, Where where = {}) const;

    const SharedDomain domain;
    const Events events;
    Name name;

private:
    Owned<fid_pep> pep_;
};

// Sends, and returns once the message waits for a receive.
Op& send_and_hold(Side& from, const Side& to, std::size_t size, const Envelope& envelope = {});

// A checked message each way.
void exchange(Side& a, Side& b, std::size_t size = eager_sized, Where where = {});

// Two sides of either type that reach each other, each in a domain of its own. `a` has called.
class Duo {
    std::unique_ptr<Side> first_;
    std::unique_ptr<Side> second_;

public:
    explicit Duo(fi_ep_type type, const Options& options = {});

    Side& a;
    Side& b;
};

// The same across two processes. Both call it, with opposite roles.
std::unique_ptr<Side> reach(const Channel& other, Role role, fi_ep_type type,
                            const Options& options = {});

} // namespace weft::test
