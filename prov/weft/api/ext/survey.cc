#include "api/ext/survey.h"

#include <algorithm>

#include "api/attributes.h"
#include "api/entry.h"
#include "base/configuration.h"
#include "base/parameters.h"
#include "link/verbs/adapter.h"
#include "link/verbs/link.h"
#include "mem/device/discovery.h"
#include "wire/handshake.h"

namespace weft {
namespace {

class Survey {
public:
    using Callback = void (*)(const fi_weft_finding*, void*);

    static int list(Callback callback, void* argument)
    {
        if (!callback)
            return -FI_EINVAL;
        Survey survey{callback, argument};
        // In this order, since each step keeps what the later ones need.
        survey.list_settings();
        survey.list_interfaces();
        survey.list_adapters();
        survey.list_links();
        survey.list_devices();
        return 0;
    }

private:
    Survey(Callback callback, void* argument) : callback_(callback), argument_(argument) {}

    void report(fi_weft_subject subject, fi_weft_verdict verdict, std::string_view name,
                const std::string& value, const std::string& reason,
                const Setting* setting = nullptr) const
    {
        const std::string safe_name = printable(name);
        const fi_weft_finding finding{subject,
                                      verdict,
                                      safe_name.c_str(),
                                      value.c_str(),
                                      reason.c_str(),
                                      setting ? setting->default_value : "",
                                      setting ? setting->help : ""};
        callback_(&finding, argument_);
    }

    // The rest of the survey takes the default for one that is wrong.
    void list_settings()
    {
        const Parameters parameters;
        std::vector<const Setting*> wrong;
        for (const Setting& setting : settings_table()) {
            const std::string name = concat(configuration::setting_prefix, setting.name);
            const char* given = parameters.text_of(setting);
            const std::string_view text = configuration::trim(given ? given : "");
            const bool is_given = !text.empty();
            const bool is_hidden =
                setting.is_secret && !text.starts_with(configuration::key_file_prefix);
            const std::string value = !is_given   ? setting.default_value
                                      : is_hidden ? "(set, and not shown)"
                                                  : printable(given);
            try {
                read_settings(
                    [&](const Setting& one) { return &one == &setting ? given : nullptr; });
                report(FI_WEFT_SETTING, FI_WEFT_USED, name, value,
                       is_given                 ? parameters.find(setting)->source
                       : *setting.default_value ? "default"
                                                : "not set",
                       &setting);
            } catch (const Error& error) {
                report(FI_WEFT_SETTING, FI_WEFT_WRONG, name, value, error.what(), &setting);
                wrong.push_back(&setting);
            }
        }
        for (const auto& [place, text, is_fatal] : parameters.faults())
            report(FI_WEFT_SETTING, is_fatal ? FI_WEFT_WRONG : FI_WEFT_LEFT_OUT, place, "", text);
        settings_ = read_settings([&](const Setting& setting) {
            return std::ranges::count(wrong, &setting) ? nullptr : parameters.text_of(setting);
        });
    }

    std::string why_unnamed(const IpAddress& ip, bool is_chosen, bool is_in_greeting) const
    {
        if (!is_chosen) {
            return ip.needs_scope() && settings_.interfaces.empty()
                       ? "it is link-local, and this host has a better address"
                       : "FI_WEFT_IFACE does not allow it";
        }
        if (ip.is_loopback())
            return "it would mislead other hosts";
        return concat("a name has no room for it",
                      is_in_greeting ? ", so peers learn it only once connected" : "",
                      "; choose with FI_WEFT_IFACE");
    }

    void list_interfaces()
    {
        const std::vector<InterfaceAddress> available = weft::list_interfaces();
        const AddressChoice choice = weigh_addresses(available, settings_.interfaces);
        has_address_ = !choice.chosen.empty();
        const Host host = Host::to_advertise(choice.chosen);
        const std::vector<IpAddress> advertised = host.addresses();

        for (const IpAddress& ip : advertised) {
            const auto address = std::ranges::find(available, ip, &InterfaceAddress::ip);
            report(FI_WEFT_INTERFACE, FI_WEFT_USED, address->interface, ip.text(),
                   ip.is_loopback()       ? "it reaches only this host"
                   : address->has_carrier ? ""
                                          : "it has no carrier");
        }
        const std::vector<IpAddress> greeted =
            Greeting{
                .preamble = {}, .host = host, .more = MoreAddresses::beside(host, choice.chosen)}
                .addresses();
        for (const InterfaceAddress& address : available) {
            const auto is_among = [&](const auto& list) {
                return std::ranges::count(list, address.ip) > 0;
            };
            // Nearly every interface has a link-local address beside its own.
            const bool is_spare =
                address.ip.needs_scope() && !is_among(choice.chosen) &&
                std::ranges::count(available, address.index, &InterfaceAddress::index) > 1;
            if (!is_among(advertised) && !is_spare)
                report(FI_WEFT_INTERFACE, FI_WEFT_LEFT_OUT, address.interface, address.ip.text(),
                       why_unnamed(address.ip, is_among(choice.chosen), is_among(greeted)));
        }
        for (const auto& [name, is_up] : list_unusable_interfaces(available))
            report(FI_WEFT_INTERFACE, FI_WEFT_LEFT_OUT, name, "",
                   is_up ? "it has no address that a peer could use" : "it is down");
        if (links_on(SocketKind::tcp, settings_) == 0)
            return; // Then the rules do not matter.
        for (const std::string& name : choice.missing)
            report(FI_WEFT_INTERFACE, FI_WEFT_WRONG, name, "",
                   "FI_WEFT_IFACE names it, but it is missing, down or without an address");
        if (!has_address_ && choice.missing.empty() && !settings_.interfaces.empty())
            report(FI_WEFT_INTERFACE, FI_WEFT_WRONG, "(all)", "",
                   "FI_WEFT_IFACE excludes every address");
    }

    void list_adapters()
    {
        const bool is_allowed = settings_.allows(id_of(verbs::link_type));
        std::vector<verbs::Omission> omissions;
        for (const verbs::Adapter& adapter :
             verbs::find_adapters(settings_.interfaces, &omissions)) {
            report(FI_WEFT_ADAPTER, is_allowed ? FI_WEFT_USED : FI_WEFT_LEFT_OUT,
                   adapter.port_name(),
                   concat(adapter.transport_name(), ", ", adapter.bits_per_second / 1'000'000,
                          " Mb/s, MTU ", adapter.mtu, ", ", printable(adapter.address.interface),
                          " ", adapter.address.ip.text()),
                   is_allowed ? "" : "FI_WEFT_LINKS does not allow verbs");
        }
        for (const auto& [name, reason] : omissions)
            report(FI_WEFT_ADAPTER, FI_WEFT_LEFT_OUT, name, "", reason);
    }

    // Empty if the link will be used.
    std::string why_unused(const LinkType& link) const
    {
        if (!settings_.allows(id_of(link)))
            return "FI_WEFT_LINKS does not allow it";
        if (const auto error =
                link.check_available ? link.check_available(settings_) : std::nullopt)
            return error->what();
        return link.socket == SocketKind::tcp && !has_address_
                   ? "no interface has an address to use"
                   : "";
    }

    void list_links() const
    {
        std::vector<LinkId> links = settings_.links;
        for (const LinkType* link : link_types()) {
            if (link->socket != SocketKind::none && !settings_.allows(id_of(*link)))
                links.push_back(id_of(*link));
        }
        for (const LinkId link : links) {
            const std::string reason = why_unused(type_of(link));
            report(FI_WEFT_LINK, reason.empty() ? FI_WEFT_USED : FI_WEFT_LEFT_OUT, name_of(link),
                   reason.empty() ? type_of(link).reach : "", reason);
        }
    }

    void list_devices() const
    try {
        report(FI_WEFT_DEVICE, FI_WEFT_USED, "cuda", device::find_driver().description(),
               device::is_p2p_disabled() ? "FI_HMEM_DISABLE_P2P sends all of it through the host"
                                         : "");
    } catch (const Error& error) {
        report(FI_WEFT_DEVICE, FI_WEFT_LEFT_OUT, "cuda", "", error.what());
    }

    Callback callback_;
    void* argument_;
    Settings settings_;
    bool has_address_ = false;
};

int check_hints(const fi_info* hints, char* text, std::size_t size)
{
    if (!hints || (!text && size > 0))
        return -FI_EINVAL;
    const std::optional<std::string> unmet = attr::find_unmet_by_all(*hints);
    copy_text(unmet.value_or(""), text, size);
    return unmet ? -FI_ENODATA : 0;
}

} // namespace

constinit const fi_weft_survey survey_ops{
    .size = sizeof(fi_weft_survey), .list = entry<Survey::list>, .check_hints = entry<check_hints>};

} // namespace weft
