#include "access_policy.h"

#include "bootstrap.h"
#include "text.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <strings.h>

namespace weft::runtime::tracker {

namespace {

struct ProviderSettings {
    bool has_key = false;
    bool has_lost_shared_memory = false; // that it would have preferred
    std::optional<bool> prefers_shared_memory;
};

// Only the provider knows all the places that a setting can come from.
ProviderSettings settings_behind(const Endpoint& endpoint)
{
    fi_weft_survey* survey = nullptr;
    check(fi_open_ops(&endpoint.handle()->fid, FI_WEFT_SURVEY_1, 0,
                      reinterpret_cast<void**>(&survey), nullptr),
          "find weft's survey");
    const auto note = [](const fi_weft_finding* finding, void* notes) {
        auto& settings = *static_cast<ProviderSettings*>(notes);
        const std::string_view name = finding->name;
        if (finding->subject == FI_WEFT_LINK && name == "shm" && !settings.prefers_shared_memory)
            settings.has_lost_shared_memory = finding->verdict != FI_WEFT_USED;
        if (finding->verdict != FI_WEFT_USED)
            return;
        if (finding->subject == FI_WEFT_SETTING && name == "FI_WEFT_KEY")
            settings.has_key = *finding->value != '\0';
        if (finding->subject == FI_WEFT_LINK && !settings.prefers_shared_memory)
            settings.prefers_shared_memory = name == "shm";
    };
    ProviderSettings settings;
    check(survey->list(note, &settings), "read weft's settings");
    return settings;
}

bool is_loopback(const sockaddr& address)
{
    if (address.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
    return address.sa_family == AF_INET &&
           ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >>
                   IN_CLASSA_NSHIFT ==
               IN_LOOPBACKNET;
}

bool resolves_only_to_loopback(const std::string& host, int flags = 0)
{
    addrinfo hints{};
    hints.ai_flags = flags;
    addrinfo* first = nullptr;
    if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0)
        return false;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{first, freeaddrinfo};
    for (const addrinfo* one = first; one; one = one->ai_next) {
        if (!is_loopback(*one->ai_addr))
            return false;
    }
    return true;
}

// A host's own name may stand for loopback on that host alone.
bool is_loopback_everywhere(const std::string& host)
{
    return strcasecmp(host.c_str(), "localhost") == 0 ||
           resolves_only_to_loopback(host, AI_NUMERICHOST);
}

} // namespace

AccessPolicy AccessPolicy::to(const HostAndPort& place, const Endpoint& any_endpoint)
{
    const ProviderSettings settings = settings_behind(any_endpoint);
    const bool is_local = is_loopback_everywhere(place.host);
    if (is_switched_on("WEFT_TRACKER_OPEN") || settings.has_key)
        return {{is_local ? place.host : "", place.port}};

    if (settings.has_lost_shared_memory)
        throw Error(Cause::invalid,
                    concat("the tracker at ", place.text(),
                           " cannot keep other users out, with no ",
                           "key and no shared memory (see weft_info); ", advice_on_keys));
    AccessPolicy policy{place, settings.prefers_shared_memory.value_or(false)};
    if (is_local)
        return policy;
    if (!resolves_only_to_loopback(place.host))
        throw Error(Cause::invalid,
                    concat("the tracker at ", place.text(), " is not on loopback, and there is no ",
                           "key to keep strangers out; ", advice_on_keys));
    policy.remark = concat("; with no key it listens only on loopback, so for ranks on other ",
                           "hosts ", advice_on_keys);
    return policy;
}

} // namespace weft::runtime::tracker
