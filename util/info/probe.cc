#include "probe.h"

#include "cli/text.h"

#include <rdma/fi_cm.h>

#include <sys/mman.h>
#include <unistd.h>

namespace weft::info {
namespace {

// Long enough to need full packets, and RDMA where there is any.
constexpr std::size_t payload_size = std::size_t{1} << 20;

// A call that opens something returns only a number, and weft gives the cause on stderr.
class StderrCapture {
public:
    StderrCapture() { dup2(file_, STDERR_FILENO); }
    StderrCapture(const StderrCapture&) = delete;
    ~StderrCapture()
    {
        dup2(real_, STDERR_FILENO);
        close(real_);
        close(file_);
    }

    [[nodiscard]] std::string last_notice() const
    {
        constexpr std::string_view mark = "\nweft: ";
        const std::string text = '\n' + contents_of("/proc/self/fd/" + std::to_string(file_));
        const std::size_t start = text.rfind(mark);
        return start == std::string::npos
                   ? ""
                   : std::string(split(text.substr(start + mark.size()), '\n').front());
    }

private:
    int real_ = dup(STDERR_FILENO);
    int file_ = memfd_create("stderr", MFD_CLOEXEC);
};

} // namespace

Probe::Probe()
{
    if (!variable("FI_LOG_LEVEL").empty()) { // Then the cause is in the log that was asked for.
        open_endpoint();
        return;
    }
    const StderrCapture captured;
    try {
        open_endpoint();
    } catch (const Failure& failure) {
        const std::string notice = captured.last_notice();
        throw notice.empty() ? failure : Failure(notice);
    }
}

void Probe::open_endpoint()
{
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

std::string Probe::name() const
{
    std::string name(FI_NAME_MAX, '\0');
    std::size_t size = name.size();
    check(fi_getname(&endpoint_->fid, name.data(), &size), "get the endpoint's name");
    return name;
}

std::uint16_t Probe::port() const
{
    std::string text(1024, '\0');
    std::size_t size = text.size();
    fi_av_straddr(av_.get(), name().data(), text.data(), &size);
    return static_cast<std::uint16_t>(std::strtoul(&text[text.rfind(':') + 1], nullptr, 10));
}

void Probe::exchange_with(std::string other, Deadline deadline)
{
    sent_ = received_ = std::string(payload_size, '\0');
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
            throw Failure(fi_cq_strerror(cq_.get(), entry.prov_errno, entry.err_data, nullptr, 0));
        completed += result == 1 ? 1 : 0;
        if (completed < 2 && Clock::now() > deadline)
            throw Failure("a message of 1 MiB has not got through in time");
    }
    if (received_ != sent_)
        throw Failure("a message has arrived with wrong bytes");
}

std::string fix_for_opening(const std::string& fault)
{
    for (const int error : {EADDRINUSE, EACCES})
        if (fault.find(std::strerror(error)) != std::string::npos ||
            fault.find("FI_WEFT_PORTS") != std::string::npos)
            return "give FI_WEFT_PORTS a range above 1023, with a free port for each endpoint";
    return "";
}

Finding try_endpoint()
{
    try {
        const Probe probe;
        return {"endpoint", Verdict::ok, "one has opened with these settings"};
    } catch (const Failure& failure) {
        return {"endpoint", Verdict::error, "", failure.what(), fix_for_opening(failure.what())};
    }
}

} // namespace weft::info
