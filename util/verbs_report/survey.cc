#include "survey.h"

#include "cli/text.h"
#include "steps.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <iterator>
#include <memory>
#include <sstream>

namespace weft::verbs_report {
namespace {

std::string fact(const std::string& subject, std::string_view value)
{
    value = trimmed(value);
    return subject + '\t' + (value.empty() ? "unknown" : printable(value)) + '\n';
}

std::string value_in(const Path& file)
{
    return std::string(trimmed(contents_of(file)));
}

// Of the first line that starts with `key`.
std::string value_after(std::string_view key, char separator, const Path& file)
{
    const std::string text = contents_of(file);
    for (const std::string_view line : split(text, '\n'))
        if (line.starts_with(key))
            return std::string(line.substr(line.find(separator) + 1));
    return "";
}

Words words_in(std::string_view text)
{
    std::istringstream stream{std::string(text)};
    return {std::istream_iterator<std::string>(stream), {}};
}

std::string spaced(const Words& words)
{
    std::string text;
    for (const std::string& word : words)
        text += word + ' ';
    return text;
}

std::string memlock_limit()
{
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : format_size(limit.rlim_cur);
}

std::string userfaultfd_access()
{
    // As the provider opens it. Kernels before 5.11 do not know the flag.
    long fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (fd < 0 && errno == EINVAL)
        fd = syscall(SYS_userfaultfd, O_CLOEXEC);
    if (fd < 0)
        return std::string("denied: ") + std::strerror(errno);
    close(static_cast<int>(fd));
    return "allowed";
}

// Only rxe and siw have no hardware behind them. Old kernels do not put siw among the virtual ones.
bool is_software(const Path& device)
{
    std::error_code ignored;
    return canonical(device, ignored).native().starts_with("/sys/devices/virtual/") ||
           exists(device / "parent", ignored);
}

std::string model_of(const Path& device)
{
    if (is_software(device))
        return "a software device, " + value_in(device / "node_desc");
    std::string model = value_in(device / "hca_type") + ' ' + value_in(device / "board_id");
    if (const std::string id = value_after("PCI_ID", '=', device / "device/uevent"); !id.empty())
        model += " (PCI " + id + ", " + value_in(device / "device/current_link_speed") + " x" +
                 value_in(device / "device/current_link_width") + ')';
    return model;
}

std::string driver_of(const Path& device)
{
    if (is_software(device))
        return value_in(device / "node_type").ends_with("RNIC") ? "siw" : "rdma_rxe";
    return value_after("DRIVER", '=', device / "device/uevent") + ' ' +
           value_in(device / "device/driver/module/version");
}

// Returns 0 or an errno.
int query_device(const std::string& name, ibv_device_attr& attributes)
{
    int count = 0;
    const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(
        ibv_get_device_list(&count), ibv_free_device_list);
    for (ibv_device* device : std::span(devices.get(), static_cast<std::size_t>(count))) {
        if (name != ibv_get_device_name(device))
            continue;
        ibv_context* context = ibv_open_device(device);
        if (!context)
            return errno;
        // Only the extended query tells whether mlx5 has the bus's atomics.
        ibv_device_attr_ex extended{};
        const int error = ibv_query_device_ex(context, nullptr, &extended);
        attributes = extended.orig_attr;
        ibv_close_device(context);
        return error;
    }
    return ENODEV;
}

std::string capabilities_of(const std::string& name)
{
    ibv_device_attr device{};
    if (const int error = query_device(name, device))
        return fact(name + " capabilities",
                    std::string("libibverbs cannot open it: ") + std::strerror(error));

    std::string windows;
    for (const auto& [flag, type] : {std::pair{IBV_DEVICE_MEM_WINDOW, " 1"},
                                     {IBV_DEVICE_MEM_WINDOW_TYPE_2A, " 2A"},
                                     {IBV_DEVICE_MEM_WINDOW_TYPE_2B, " 2B"}})
        if ((device.device_cap_flags & flag) != 0)
            windows += (windows.empty() ? ", of type" : ",") + std::string(type);
    const char* atomics = device.atomic_cap == IBV_ATOMIC_GLOB  ? "coherent with the processor's"
                          : device.atomic_cap == IBV_ATOMIC_HCA ? "within the adapter only"
                                                                : "none";
    return fact(name + " shared receive queues", std::to_string(device.max_srq) + ", of up to " +
                                                     std::to_string(device.max_srq_wr) +
                                                     " receives") +
           fact(name + " memory windows", std::to_string(device.max_mw) + windows) +
           fact(name + " atomics", atomics) +
           fact(name + " reads in flight", std::to_string(device.max_qp_init_rd_atom) +
                                               " outgoing, " +
                                               std::to_string(device.max_qp_rd_atom) + " incoming");
}

std::string describe_device(const Path& device)
{
    const std::string name = device.filename();
    std::string facts = fact(name + " model", model_of(device)) +
                        fact(name + " firmware", value_in(device / "fw_ver")) +
                        fact(name + " driver", driver_of(device)) + capabilities_of(name);
    for (const Path& port : entries_of(device / "ports")) {
        const std::string state = value_in(port / "state"); // such as "4: ACTIVE"
        facts +=
            fact(port_name(port), value_in(port / "link_layer") + ", " + value_in(port / "rate") +
                                      ", " + state.substr(state.find(' ') + 1));
    }
    return facts;
}

// weft_info ends the line of each port that weft would use with its address.
Words addresses_in(std::string_view weft_info)
{
    Words addresses;
    for (const std::string_view line : split(weft_info, '\n')) {
        const Words words = words_in(line);
        if (words.size() > 2 && words[1] == "ok" && std::ranges::count(words, "Mb/s,") > 0)
            addresses.push_back(words.back());
    }
    return addresses;
}

} // namespace

Survey Survey::of_this_host(const Channel& channel, Duration timeout)
{
    const Child versions({sibling("weft_info"), "--version"}, Words{});
    // With a PATH, it would run every MPI there.
    const Child findings({sibling("weft_info")}, {"PATH=", "FI_WEFT_LINKS=", "FI_PROVIDER=weft"});

    utsname system{};
    uname(&system);
    Survey survey;
    survey.name = system.nodename;
    survey.boot_id = value_in("/proc/sys/kernel/random/boot_id");
    survey.facts = fact("Versions", outcome_of(versions, channel, timeout).output) +
                   fact("Kernel", spaced({system.sysname, system.release, system.machine})) +
                   fact("Distribution", value_after("PRETTY_NAME", '=', "/etc/os-release")) +
                   fact("Processor", value_after("model name", ':', "/proc/cpuinfo")) +
                   fact("ulimit -l", memlock_limit()) + fact("userfaultfd", userfaultfd_access());
    for (const Path& device : entries_of(rdma_devices)) {
        survey.facts += describe_device(device);
        if (is_software(device))
            survey.software_devices.push_back(device.filename());
    }

    const Outcome found = outcome_of(findings, channel, timeout);
    survey.weft_info = found.status == Outcome::timed_out ? "weft_info ran out of time"
                                                          : found.output + found.complaints;
    survey.addresses = addresses_in(found.output);
    return survey;
}

Survey Survey::from(const Words& words)
{
    return {words[0], words[1], words[2], words[3], words_in(words[4]), words_in(words[5])};
}

Words Survey::words() const
{
    return {name, boot_id, facts, weft_info, spaced(addresses), spaced(software_devices)};
}

std::vector<Path> entries_of(const Path& folder)
{
    std::error_code ignored;
    std::vector<Path> entries(std::filesystem::directory_iterator(folder, ignored), {});
    std::ranges::sort(entries);
    return entries;
}

std::string port_name(const Path& port)
{
    return port.parent_path().parent_path().filename().native() + ':' + port.filename().native();
}

} // namespace weft::verbs_report
