#include "link_check.h"

#include "cli/text.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace weft::info {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view greeting = "weft_info link check 1";
constexpr std::size_t longest_line = 4096;
// Long enough to need full packets, and RDMA where there is any.
constexpr std::size_t payload_size = std::size_t{1} << 20;

// Each side says one thing, and hears the other's.
class Dialogue {
public:
    Dialogue(const Socket& partner, Duration patience) : partner_(partner), patience_(patience) {}

    [[nodiscard]] std::string swap(std::string_view own) const
    try {
        const Deadline deadline = Clock::now() + patience_;
        own = own.substr(0, longest_line);
        auto size = static_cast<std::uint32_t>(own.size());
        const std::span<char> size_bytes{reinterpret_cast<char*>(&size), sizeof size};
        partner_.write_all(size_bytes, deadline);
        partner_.write_all(own, deadline);
        partner_.read_all(size_bytes, deadline);
        if (size > longest_line)
            throw Failure("it is not weft_info");
        std::string heard(size, '\0');
        partner_.read_all(heard, deadline);
        return heard;
    } catch (const Failure& failure) {
        throw failure.about("the other side");
    }

private:
    const Socket& partner_;
    Duration patience_;
};

// An endpoint that may use only one link.
class Probe {
public:
    explicit Probe(const std::string& link)
    {
        setenv("FI_WEFT_LINKS", link.c_str(), 1);
        const Info hints = hints_for("weft");
        hints->caps = FI_MSG;
        hints->ep_attr->type = FI_EP_RDM;
        fi_info* found = nullptr;
        check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &found), "find weft");
        const Info info(found);
        fi_av_attr av_attributes{};
        fi_cq_attr cq_attributes{};
        cq_attributes.wait_obj = FI_WAIT_UNSPEC;
        fabric_ = open<fid_fabric>("open the fabric", [&](auto** made) {
            return fi_fabric(info->fabric_attr, made, nullptr);
        });
        domain_ = open<fid_domain>("open a domain", [&](auto** made) {
            return fi_domain(fabric_.get(), found, made, nullptr);
        });
        av_ = open<fid_av>("open an address vector", [&](auto** made) {
            return fi_av_open(domain_.get(), &av_attributes, made, nullptr);
        });
        cq_ = open<fid_cq>("open a queue", [&](auto** made) {
            return fi_cq_open(domain_.get(), &cq_attributes, made, nullptr);
        });
        endpoint_ = open<fid_ep>("open an endpoint", [&](auto** made) {
            return fi_endpoint(domain_.get(), found, made, nullptr);
        });
        check(fi_ep_bind(endpoint_.get(), &av_->fid, 0), "bind the address vector");
        check(fi_ep_bind(endpoint_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), "bind the queue");
        check(fi_enable(endpoint_.get()), "enable the endpoint");
    }

    [[nodiscard]] std::string name() const
    {
        std::string name(FI_NAME_MAX, '\0');
        std::size_t size = name.size();
        check(fi_getname(&endpoint_->fid, name.data(), &size), "get the endpoint's name");
        return name;
    }

    // Throws what went wrong.
    void exchange_with(std::string other, Deadline deadline)
    {
        other.resize(FI_NAME_MAX);
        fi_addr_t address = 0;
        if (fi_av_insert(av_.get(), other.data(), 1, &address, 0, nullptr) != 1)
            throw Failure("the other side has another release of weft");
        for (std::size_t index = 0; index < sent_.size(); ++index)
            sent_[index] = static_cast<char>(index % 251);
        check(fi_recv(endpoint_.get(), received_.data(), received_.size(), nullptr, address, this),
              "receive");
        check(fi_send(endpoint_.get(), sent_.data(), sent_.size(), nullptr, address, this), "send");

        for (int completed = 0; completed < 2;) {
            fi_cq_err_entry entry{};
            const ssize_t result = fi_cq_sread(cq_.get(), &entry, 1, nullptr, 100);
            if (result == -FI_EAVAIL && fi_cq_readerr(cq_.get(), &entry, 0) == 1)
                throw Failure(
                    fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data, nullptr, 0));
            completed += result == 1 ? 1 : 0;
            if (completed < 2 && Clock::now() > deadline)
                throw Failure("a message of 1 MiB has not got through in time");
        }
        if (received_ != sent_)
            throw Failure("a message has arrived with wrong bytes");
    }

private:
    std::string sent_ = std::string(payload_size, '\0');
    std::string received_ = sent_;
    Owned<fid_fabric> fabric_;
    Owned<fid_domain> domain_;
    Owned<fid_av> av_;
    Owned<fid_cq> cq_;
    Owned<fid_ep> endpoint_;
};

std::string both_sides(const std::string& here, const std::string& there)
{
    if (here == there)
        return here;
    return (here.empty() ? "" : "here: " + here) + (here.empty() || there.empty() ? "" : "; ") +
           (there.empty() ? "" : "there: " + there);
}

// What two processes must have in common to share memory.
std::string home()
{
    std::error_code ignored;
    return contents_of("/proc/sys/kernel/random/boot_id") +
           std::filesystem::read_symlink("/proc/self/ns/net", ignored).native() +
           std::to_string(geteuid());
}

std::string fix_for(const std::string& link, const std::string& fault)
{
    if (fault.find("FI_WEFT_KEY") != std::string::npos)
        return "give both sides the same FI_WEFT_KEY";
    if (fault.find("cannot be reached") == std::string::npos)
        return "check that both sides and the path between them agree on the MTU, and run "
               "weft_info on both";
    return std::string("a firewall may block the port: choose ports with FI_WEFT_PORTS and open "
                       "those for TCP; or choose the network with FI_WEFT_IFACE") +
           (link == "verbs" ? "; and try rping between the adapters' addresses" : "");
}

Finding check_link(const Dialogue& dialogue, const Finding& link, Duration timeout)
{
    const std::string obstacle = both_sides(link.reason, dialogue.swap(link.reason));
    if (!obstacle.empty())
        return {link.name, Verdict::left_out, "", obstacle};
    if (link.name == "shm" && dialogue.swap(home()) != home())
        return {link.name, Verdict::left_out, "",
                "the two differ in host, network namespace or user"};

    std::optional<Probe> probe;
    std::string fault;
    const auto attempt = [&](const std::function<void()>& step) {
        try {
            step();
        } catch (const Failure& failure) {
            fault = failure.what();
        }
        return (fault = both_sides(fault, dialogue.swap(fault))).empty();
    };
    if (!attempt([&] { probe.emplace(link.name); }))
        return {link.name, Verdict::error, "", fault, "run weft_info on that side"};
    const std::string other = dialogue.swap(probe->name());
    if (!attempt([&] { probe->exchange_with(other, Clock::now() + timeout + 3s); }))
        return {link.name, Verdict::error, "", fault, fix_for(link.name, fault)};
    return {link.name, Verdict::ok, "1 MiB has arrived whole in each direction"};
}

} // namespace

Socket greeted(Socket partner, Duration timeout)
{
    if (Dialogue(partner, timeout).swap(greeting) != greeting)
        throw Failure("the other side is not this release of weft_info");
    return partner;
}

Section check_links(const Plugin& plugin, const Socket& partner, Duration timeout)
{
    // The other side may wait out its timeout in the exchange, and again as it closes.
    const Dialogue dialogue(partner, 3 * timeout + 30s);

    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
    setenv("FI_WEFT_TIMEOUT", (std::to_string(milliseconds) + "ms").c_str(), 1);

    const Section own = plugin.links();
    Section section{"links", "Links between the two"};
    for (const char* name : {"shm", "verbs", "tcp"})
        section.findings.push_back(
            check_link(dialogue, *std::ranges::find(own.findings, name, &Finding::name), timeout));
    if (std::ranges::all_of(section.findings,
                            [](const Finding& link) { return link.verdict == Verdict::left_out; }))
        section.findings.push_back(
            {"(any)", Verdict::error, "", "no link is left to try", "run weft_info on both sides"});
    return section;
}

} // namespace weft::info
