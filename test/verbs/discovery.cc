// Which adapter weft chooses, what it reports of it, and the traffic class.
#include "soft_devices.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft::test {
namespace {

// The name of the adapter that fi_getinfo reports, or else of the interface.
std::string chosen_adapter()
{
    const Info info = find_info(weft_hints().get());
    CHECK(info != nullptr);
    return info->nic != nullptr ? info->nic->device_attr->name : "";
}

void write_file(const std::string& path, const std::string& text)
{
    const Note note{"file", path};
    const Descriptor file{open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644)};
    CHECK_EQ(::write(file.get(), text.data(), text.size()), text.size());
}

// Soft devices have no place in the machine. This makes rxeN local to processor N alone.
void give_devices_a_place(const SoftDevices& devices)
{
    devices.enter_private_mounts();
    CHECK_EQ(mount("places", "/sys/class/infiniband", "tmpfs", 0, nullptr), 0);
    for (std::size_t device = 0; device < SoftDevices::count; ++device) {
        const std::string name = "infiniband/rxe" + std::to_string(device) + "/";
        const std::string real = "/sys/devices/virtual/" + name;
        const std::string shown = "/sys/class/" + name;
        CHECK_EQ(mkdir(shown.c_str(), 0755), 0);
        for (const char* entry :
             {"fw_ver", "node_desc", "node_guid", "node_type", "parent", "ports"})
            CHECK_EQ(symlink((real + entry).c_str(), (shown + entry).c_str()), 0);
        CHECK_EQ(mkdir((shown + "device").c_str(), 0755), 0);
        write_file(shown + "device/local_cpus", std::to_string(1 << device) + "\n");
    }
}

void bind_to(std::initializer_list<int> processors)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int processor : processors)
        CPU_SET(processor, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        skip("needs two processors");
}

struct TrafficClass {
    std::uint32_t tclass;
    int dscp;
};

const std::array<TrafficClass, 7> traffic_classes{{{FI_TC_LOW_LATENCY, 18},
                                                   {FI_TC_BULK_DATA, 10},
                                                   {FI_TC_SCAVENGER, 8},
                                                   {FI_TC_DEDICATED_ACCESS, 46},
                                                   {FI_TC_NETWORK_CTRL, 48},
                                                   {FI_TC_BEST_EFFORT, 0},
                                                   {fi_tc_dscp_set(26), 26}}};

// Runs the check while two endpoints of the class are connected.
void connect_with(const TrafficClass& wanted, LinkKind link, const std::function<void()>& check)
{
    const Note note{"DSCP", wanted.dscp};
    const Info hints = hints_for({});
    hints->tx_attr->tclass = wanted.tclass;
    const auto domain = std::make_shared<Domain>();
    domain->info = find_info(hints.get());
    CHECK(domain->info != nullptr);
    CHECK_EQ(domain->info->tx_attr->tclass, wanted.tclass);

    Endpoint a{domain};
    Endpoint b{domain};
    introduce({&a, &b});
    check_delivered(a.send(B, 8), b.receive(8));
    CHECK_EQ(b.counters().on(link, Counter::messages_received), 1);
    check();
}

void check_both_sockets_are_marked(int dscp)
{
    for (const int fd : await_tcp_connections(2)) {
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        CHECK_EQ(getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size), 0);
        const bool ipv4 = peer.sin6_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&peer.sin6_addr);
        int marking = -1;
        size = sizeof marking;
        CHECK_EQ(getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TOS : IPV6_TCLASS,
                            &marking, &size),
                 0);
        CHECK_EQ(marking >> 2, dscp);
    }
}

// The kernel's record of the connect requests that rdma_cm sends while this lives.
class ConnectRequests {
public:
    explicit ConnectRequests(const SoftDevices& devices)
    {
        devices.enter_private_mounts();
        if (mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, nullptr) != 0 && errno != EBUSY)
            skip("needs tracefs");
        CHECK_EQ(mkdir(instance_.c_str(), 0700), 0);
        // Recording commands patches the running scheduler, which can hang an emulated guest.
        write_file(instance_ + "/trace_options", "norecord-cmd");
        write_file(instance_ + "/events/rdma_cma/cm_send_req/enable", "1");
    }
    ConnectRequests(const ConnectRequests&) = delete;
    ConnectRequests& operator=(const ConnectRequests&) = delete;
    ~ConnectRequests() { rmdir(instance_.c_str()); }

    std::string last() const
    {
        const std::string all = contents_of(instance_ + "/trace");
        CHECK_CONTAINS(all, "cm_send_req");
        return all.substr(all.rfind("cm_send_req"));
    }

private:
    std::string instance_ = "/sys/kernel/tracing/instances/weft-" + std::to_string(getpid());
};

} // namespace

TEST(without_an_adapter_the_nic_is_an_interface_and_there_is_no_word_of_verbs)
{
    const Setting no_adapter{"FI_WEFT_IFACE", "lo"};
    const Setting every_link{"FI_WEFT_LINKS", nullptr};
    CHECK_EQ(stderr_of([] { CHECK_EQ(chosen_adapter(), "lo"); }), "");

    const Setting only_verbs{"FI_WEFT_LINKS", "verbs"};
    CHECK_CONTAINS(stderr_of([] { CHECK(find_info(weft_hints().get()) == nullptr); }),
                   "FI_WEFT_LINKS");
}

TEST(the_nic_describes_the_adapter_and_survives_copying_and_printing)
{
    use_verbs();
    Info original = find_info(weft_hints().get());
    CHECK(original != nullptr && original->nic != nullptr);
    const Info copy{fi_dupinfo(original.get())};
    CHECK(copy != nullptr && copy->nic != nullptr);
    CHECK_NE(copy->nic->link_attr, original->nic->link_attr);
    const std::string printed = fi_tostr(original.get(), FI_TYPE_INFO);
    original.reset();
    CHECK_EQ(fi_tostr(copy.get(), FI_TYPE_INFO), printed);

    const std::string name = copy->nic->device_attr->name;
    const fi_link_attr& link = *copy->nic->link_attr;
    CHECK_CONTAINS(printed, "name: " + name);
    CHECK_CONTAINS(printed, link.address);
    CHECK_EQ(link.state, FI_LINK_UP);
    const std::string port = "/sys/class/infiniband/" + name + "/ports/1/";
    CHECK_EQ(contents_of(port + "link_layer"), std::string{link.network_type} + "\n");
    if (in_guest()) {
        CHECK_EQ(link.mtu, SoftDevices::mtu);
        CHECK_EQ(static_cast<double>(link.speed), std::stod(contents_of(port + "rate")) * 1e9);
    }
}

TEST(the_nic_is_the_first_active_adapter_that_the_setting_allows)
{
    const SoftDevices devices{"net0,net1"};
    for (const auto& [interfaces, adapter] :
         {std::pair{"net0,net1", "rxe0"}, {"net1,net0", "rxe1"}, {"^net0", "rxe1"}, {"lo", "lo"}}) {
        const Setting allowed{"FI_WEFT_IFACE", interfaces};
        const Note note{"FI_WEFT_IFACE", interfaces};
        CHECK_EQ(chosen_adapter(), std::string{adapter});
    }
    devices.cut(0);
    const Setting any{"FI_WEFT_IFACE", nullptr};
    CHECK_EQ(chosen_adapter(), "rxe1");
}

TEST(the_adapter_nearest_to_the_process_comes_first)
{
    const SoftDevices devices{"net1,net0"};
    const auto check_first = [&](std::initializer_list<int> processors, std::size_t device) {
        const Note note{"device", device};
        Process{[&](const Channel&) {
            give_devices_a_place(devices);
            bind_to(processors);
            CHECK_EQ(chosen_adapter(), "rxe" + std::to_string(device));

            VerbsPair pair;
            const std::array before{devices.packets(device), devices.packets(1 - device)};
            for (int round = 0; round < 20; ++round)
                pair.check_round_trip();
            // Within one tick of its clock, the kernel gives the same reading again.
            sleep_ms(20);
            CHECK_GE(devices.packets(device) - before[0], 40);
            CHECK_LT(devices.packets(1 - device) - before[1], 20);
        }}.join();
    };
    check_first({0}, 0);
    check_first({1}, 1);
    check_first({0, 1}, 1); // A tie, which the setting breaks.
}

TEST(no_device_is_opened_before_the_first_contact_over_verbs)
{
    use_verbs();
    const std::int64_t before = pinned_bytes();
    Endpoint a;
    Endpoint b;
    introduce({&a, &b});
    check_delivered(a.send(A, 8), a.receive(8));
    CHECK_EQ(pinned_bytes(), before);
    check_delivered(a.send(B, 8), b.receive(8));
    CHECK_GT(pinned_bytes(), before);
    report("pinned by each endpoint", static_cast<double>(pinned_bytes() - before) / 2 / KiB,
           "KiB");
}

TEST(a_traffic_class_marks_tcp)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    for (const TrafficClass& wanted : traffic_classes)
        connect_with(wanted, LinkKind::tcp, [&] { check_both_sockets_are_marked(wanted.dscp); });
}

// Packets between two ends on one soft device never reach an interface, where they could be seen.
TEST(a_traffic_class_marks_roce)
{
    const SoftDevices devices{"net0"};
    const ConnectRequests requests{devices};
    for (const TrafficClass& wanted : traffic_classes) {
        const std::string marking = " tos=" + std::to_string(wanted.dscp << 2) + " ";
        connect_with(wanted, LinkKind::verbs, [&] { CHECK_CONTAINS(requests.last(), marking); });
    }
}

} // namespace weft::test
