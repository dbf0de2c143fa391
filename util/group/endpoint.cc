#include "endpoint.h"

#include "errors.h"
#include "text.h"

#include <rdma/fi_collective.h>

#include <climits>
#include <cstdlib>

namespace weft::runtime {

namespace {

template <class Object, class Open>
Handle<Object> open_object(std::string_view action, const Open& open)
{
    Object* object = nullptr;
    check(open(&object), action);
    return Handle<Object>{object};
}

[[noreturn]] void throw_no_provider()
{
    std::string text = "libfabric offers no weft endpoint";
    for (const char* variable : {"FI_PROVIDER", "FI_PROVIDER_PATH"}) {
        const char* value = std::getenv(variable);
        text += concat("; ", variable, " is ", value ? in_quotes(value) : "not set");
    }
    throw Error(Cause::system,
                text + ". The first must allow weft, the second name the folder of libweft-fi.so, "
                       "and every FI_WEFT_ setting be usable");
}

// Null if weft offers none here.
Info find_with_device_memory(const fi_info& usual)
{
    fi_domain_attr domain = *usual.domain_attr;
    domain.mr_mode |= FI_MR_HMEM;
    fi_info hints = usual;
    hints.caps |= FI_HMEM;
    hints.domain_attr = &domain;
    fi_info* found = nullptr;
    return Info{fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, &hints, &found) == 0 ? found
                                                                                        : nullptr};
}

Info find_weft(const HostAndPort* listen_at)
{
    const Info hints = hints_for("weft");
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | FI_COLLECTIVE;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->av_type = FI_AV_TABLE;

    if (Info found = listen_at ? nullptr : find_with_device_memory(*hints))
        return found;

    const char* node = listen_at && !listen_at->host.empty() ? listen_at->host.c_str() : nullptr;
    fi_info* found = nullptr;
    const int result =
        fi_getinfo(FI_VERSION(1, 17), node, listen_at ? listen_at->port.c_str() : nullptr,
                   listen_at ? FI_SOURCE : 0, hints.get(), &found);
    if (result == -FI_ENODATA && !listen_at)
        throw_no_provider();
    check(result, listen_at ? "listen at " + listen_at->text() : "find weft");
    return Info{found};
}

} // namespace

Instant after(std::chrono::milliseconds span, Instant start)
{
    constexpr std::chrono::milliseconds longest = std::chrono::years{10};
    return start + std::clamp(span, {}, longest);
}

int milliseconds_until(Instant deadline)
{
    if (deadline == never)
        return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

std::string HostAndPort::text() const
{
    if (host.empty())
        return "port " + port;
    const bool needs_brackets = host.find(':') != std::string::npos;
    return printable(needs_brackets ? concat("[", host, "]:", port) : concat(host, ":", port));
}

void check(long result, std::string_view action)
{
    if (result < 0)
        throw Error(Cause::system,
                    concat("cannot ", action, ": ", fi_strerror(static_cast<int>(-result))));
}

Endpoint::Endpoint(const HostAndPort* listen_at)
{
    const Info info = find_weft(listen_at);
    has_device_memory_ = info->caps & FI_HMEM;
    fabric_ = open_object<fid_fabric>("open the fabric", [&](auto** fabric) {
        return fi_fabric(info->fabric_attr, fabric, nullptr);
    });
    domain_ = open_object<fid_domain>("open a domain", [&](auto** domain) {
        return fi_domain(fabric_.get(), info.get(), domain, nullptr);
    });
    check(fi_open_ops(&domain_->fid, FI_WEFT_OPS_1, 0, reinterpret_cast<void**>(&weft_), nullptr),
          "find weft's extension");
    if (weft_->size < sizeof *weft_)
        throw Error(Cause::system,
                    "the weft plugin that libfabric has found is older than libweftgroup");

    events_ = open_object<fid_eq>("open an event queue", [&](auto** queue) {
        fi_eq_attr attributes{};
        attributes.wait_obj = FI_WAIT_UNSPEC;
        return fi_eq_open(fabric_.get(), &attributes, queue, nullptr);
    });
    addresses_ = open_object<fid_av>("open an address vector", [&](auto** vector) {
        fi_av_attr attributes{};
        attributes.type = FI_AV_TABLE;
        return fi_av_open(domain_.get(), &attributes, vector, nullptr);
    });
    completions_ = open_object<fid_cq>("open a completion queue", [&](auto** queue) {
        fi_cq_attr attributes{};
        attributes.format = FI_CQ_FORMAT_TAGGED;
        attributes.wait_obj = FI_WAIT_UNSPEC;
        return fi_cq_open(domain_.get(), &attributes, queue, nullptr);
    });

    const std::string action = listen_at ? "listen at " + listen_at->text() : "open an endpoint";
    endpoint_ = open_object<fid_ep>(action, [&](auto** endpoint) {
        return fi_endpoint(domain_.get(), info.get(), endpoint, nullptr);
    });
    check(fi_ep_bind(handle(), &events_->fid, 0), action);
    check(fi_ep_bind(handle(), &addresses_->fid, 0), action);
    check(fi_ep_bind(handle(), &completions_->fid, FI_TRANSMIT | FI_RECV), action);
    check(fi_enable(handle()), action);
}

Name Endpoint::name() const
{
    Name name{};
    std::size_t size = name.size();
    check(fi_getname(&endpoint_->fid, name.data(), &size), "get the endpoint's name");
    return name;
}

fi_addr_t Endpoint::insert(std::span<const Name> names)
{
    std::vector<fi_addr_t> addresses(names.size(), FI_ADDR_NOTAVAIL);
    // One at a time, because of their padding.
    for (std::size_t i = 0; i < names.size(); ++i) {
        check(fi_av_insert(addresses_.get(), names[i].data(), 1, &addresses[i], 0, nullptr),
              "insert the ranks' names");
    }
    const auto refused = std::ranges::find(addresses, FI_ADDR_NOTAVAIL);
    if (refused != addresses.end()) {
        const auto rank = static_cast<int>(refused - addresses.begin());
        throw Error(Cause::bad_data,
                    concat("the name of rank ", rank, " is none that this release of weft knows"),
                    {rank});
    }
    return addresses.at(0);
}

fi_addr_t Endpoint::insert(const HostAndPort& place)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insertsvc(addresses_.get(), place.host.c_str(), place.port.c_str(),
                                      &address, 0, nullptr);
    if (count != 1)
        throw Error(Cause::network, concat("the host ", in_quotes(place.host), " has no address"));
    return address;
}

int Endpoint::connect(fi_addr_t address)
{
    fi_weft_peer peer{};
    return -weft_->peer_query(handle(), address, &peer);
}

bool Endpoint::shares_memory_with(fi_addr_t address)
{
    fi_weft_peer peer{};
    return weft_->peer_query(handle(), address, &peer) == 0 && peer.link == FI_WEFT_LINK_SHM;
}

Handle<fid_mc> Endpoint::join(Instant deadline, const std::function<bool()>& should_abort)
{
    const auto set = open_object<fid_av_set>("make a set of the ranks", [&](auto** made) {
        fi_av_set_attr attributes{};
        attributes.flags = FI_UNIVERSE;
        return fi_av_set(addresses_.get(), &attributes, made, nullptr);
    });
    auto membership = open_object<fid_mc>("join the ranks", [&](auto** joined) {
        return fi_join_collective(handle(), FI_ADDR_NOTAVAIL, set.get(), 0, joined, nullptr);
    });

    for (;;) {
        std::uint32_t event = 0;
        fi_eq_entry entry{};
        const Instant end =
            should_abort ? std::min(deadline, after(join_check_interval)) : deadline;
        const ssize_t result =
            fi_eq_sread(events_.get(), &event, &entry, sizeof entry, milliseconds_until(end), 0);
        if (result > 0 && event == FI_JOIN_COMPLETE)
            return membership;
        if (result == -FI_EAVAIL) {
            fi_eq_err_entry failure{};
            fi_weft_error details{};
            check(weft_->eq_readerr(events_.get(), &failure, &details, 0),
                  "read why the join has failed");
            throw error_of_join(details);
        }
        if (result != -FI_EAGAIN && result != -FI_ETIMEDOUT && result != -FI_EINTR)
            check(result, "wait for the join");
        if (Clock::now() >= deadline || (should_abort && should_abort()))
            return nullptr;
    }
}

} // namespace weft::runtime
