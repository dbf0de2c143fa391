// Unloading libfabric, or the plugin, with endpoints open.
#include "support/process.h"
#include "support/wait.h"

#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/providers/fi_prov.h>

#include <array>

namespace weft::test {

namespace {

#define LOADED(library, function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

constexpr std::uint32_t api_version = FI_VERSION(1, 17);

bool is_plugin_mapped()
{
    return contents_of("/proc/self/maps").find("/libweft-fi.so") != std::string::npos;
}

void* load(const std::string& path)
{
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr)
        fail(dlerror());
    return library;
}

// Leaves two endpoints open, which have passed one message and have a large one under way.
void open_and_use_endpoints(void* library, decltype(fi_provider::getinfo) getinfo,
                            decltype(fi_provider::fabric) open_fabric)
{
    fi_info* hints = LOADED(library, fi_dupinfo)(nullptr);
    hints->caps = FI_MSG;
    hints->fabric_attr->prov_name = strdup("weft");
    fi_info* info = nullptr;
    CHECK_EQ(getinfo(api_version, nullptr, nullptr, 0, hints, &info), 0);
    info->fabric_attr->api_version = api_version;

    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* av = nullptr;
    fid_cq* cq = nullptr;
    fi_av_attr av_attr{};
    fi_cq_attr cq_attr{};
    cq_attr.wait_obj = FI_WAIT_UNSPEC;
    CHECK_EQ(open_fabric(info->fabric_attr, &fabric, nullptr), 0);
    CHECK_EQ(fi_domain(fabric, info, &domain, nullptr), 0);
    CHECK_EQ(fi_av_open(domain, &av_attr, &av, nullptr), 0);
    CHECK_EQ(fi_cq_open(domain, &cq_attr, &cq, nullptr), 0);

    std::array<fid_ep*, 2> endpoints{};
    for (fid_ep*& ep : endpoints) {
        CHECK_EQ(fi_endpoint(domain, info, &ep, nullptr), 0);
        CHECK_EQ(fi_ep_bind(ep, &av->fid, 0), 0);
        CHECK_EQ(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), 0);
        CHECK_EQ(fi_enable(ep), 0);
        std::array<char, FI_NAME_MAX> name{};
        std::size_t length = name.size();
        CHECK_EQ(fi_getname(&ep->fid, name.data(), &length), 0);
        CHECK_EQ(fi_av_insert(av, name.data(), 1, nullptr, 0, nullptr), 1);
    }

    static const Bytes sent = pattern(8 * MiB, 1);
    static Bytes received(sent.size());
    Bytes small = blank(8);
    fi_cq_entry entry{};
    CHECK_EQ(fi_recv(endpoints[1], small.data(), small.size(), nullptr, 0, nullptr), 0);
    CHECK_EQ(fi_inject(endpoints[0], sent.data(), small.size(), 1), 0);
    CHECK_EQ(fi_cq_sread(cq, &entry, 1, nullptr, patience_ms), 1);
    check_pattern(small, 1);
    CHECK_EQ(fi_recv(endpoints[1], received.data(), received.size(), nullptr, 0, nullptr), 0);
    CHECK_EQ(fi_send(endpoints[0], sent.data(), sent.size(), nullptr, 1, nullptr), 0);
}

// In a child with no leak check, since the endpoints are never closed. It then forks, because a
// fork handler that outlived its code would crash it.
void for_each_link_in_one_process(const std::function<void()>& load_and_unload)
{
    const auto run = [&](const Channel&) {
        setenv("FI_WEFT_IFACE", "lo", 1);
        for (const char* link : {"shm", "tcp"}) {
            const Note note{"link", link};
            setenv("FI_WEFT_LINKS", link, 1);
            load_and_unload();
            Process{[](const Channel&) {}, Process::Ending::abrupt}.join();
        }
    };
    Process{run, Process::Ending::abrupt}.join();
}

} // namespace

// The plugin links to libfabric, which holds the plugin open, so glibc may keep both until exit.
TEST(closing_libfabric_with_endpoints_open_leaves_no_thread_without_its_code)
{
    for_each_link_in_one_process([] {
        const std::size_t threads = thread_count();
        void* library = load("libfabric.so.1");
        open_and_use_endpoints(library, LOADED(library, fi_getinfo), LOADED(library, fi_fabric));
        CHECK_EQ(dlclose(library), 0);
        wait_until([&] { return is_plugin_mapped() || thread_count() == threads; });
    });
}

// The same steps as libfabric takes, from its start to its destructor.
TEST(unloading_the_plugin_with_endpoints_open_leaves_no_thread_and_it_can_be_loaded_again)
{
    const char* folder = std::getenv("FI_PROVIDER_PATH");
    if (folder == nullptr)
        skip("needs FI_PROVIDER_PATH");
    const std::string path = std::string{folder} + "/libweft-fi.so";
    setenv("FI_PROVIDER_PATH", "/nonexistent", 1); // Or libfabric would hold it open too.
    for_each_link_in_one_process([&] {
        load("libfabric.so.1");
        const std::size_t threads = thread_count();
        void* plugin = load(path);
        const fi_provider* provider =
            reinterpret_cast<fi_provider* (*)()>(dlsym(plugin, "fi_prov_ini"))();
        open_and_use_endpoints(plugin, provider->getinfo, provider->fabric);
        CHECK_GT(thread_count(), threads);

        provider->cleanup();
        CHECK_EQ(dlclose(plugin), 0);
        CHECK(is_plugin_mapped()); // The application's threads may still be in it.
        wait_until([&] { return thread_count() == threads; }); // /proc lags behind a join.
    });
}

} // namespace weft::test
