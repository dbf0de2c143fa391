// When device memory is offered, what can be registered, and the endpoint's options.
#include "fixture.h"

#include "base/fi_compat.h"

#include <rdma/fi_ext_weft.h>

namespace weft::test {
namespace {

// Empty if the hints are met.
std::string refusal_of(const fi_info& hints)
{
    const Domain domain;
    void* opened = nullptr;
    CHECK_EQ(fi_open_ops(&domain.fabric->fid, FI_WEFT_SURVEY_1, 0, &opened, nullptr), 0);
    std::array<char, 512> text{};
    static_cast<fi_weft_survey*>(opened)->check_hints(&hints, text.data(), text.size());
    CHECK_EQ(find_info(&hints) != nullptr, text[0] == '\0');
    return text.data();
}

std::string refusal()
{
    return refusal_of(*hints_for(with_devices));
}

bool is_driver_loaded()
{
    return contents_of("/proc/self/maps").find("libcuda.so") != std::string::npos;
}

int try_register(const Domain& domain, std::vector<iovec> pieces, unsigned interface,
                 std::uint64_t flags = 0)
{
    fi_mr_attr attributes{};
    attributes.mr_iov = pieces.data();
    attributes.iov_count = pieces.size();
    std::memcpy(&attributes.iface, &interface, sizeof interface);
    fid_mr* region = nullptr;
    const int result = fi_mr_regattr(domain.domain.get(), &attributes, flags, &region);
    const Owned<fid_mr> closed_again{region};
    return result;
}

int set_option(fid_ep* ep, int option, auto value)
{
    return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

} // namespace

TEST(device_memory_is_offered_only_when_the_environment_names_cuda)
{
    for (const char* value :
         std::initializer_list<const char*>{nullptr, "", "system", "^cuda", "cudax"}) {
        const Setting setting{"FI_HMEM", value};
        CHECK_CONTAINS(refusal(), "FI_HMEM in the environment does not name cuda");
    }
    CHECK(!is_driver_loaded());
    for (const char* value : {"cuda", "CUDA", " system, cuda ", "'cuda'"}) {
        const Setting setting{"FI_HMEM", value};
        CHECK_EQ(refusal(), "");
    }
}

TEST(a_caller_that_does_not_ask_gets_no_device_memory_and_loads_no_driver)
{
    const Info offered = find_info(weft_hints().get());
    for (const fi_info* entry = offered.get(); entry; entry = entry->next)
        CHECK_EQ(entry->caps & FI_HMEM, 0);
    Pair pair;
    CHECK_EQ(pair.a.domain().info->domain_attr->mr_mode & FI_MR_HMEM, 0);
    CHECK(!is_driver_loaded());

    const Info with_more{fi_dupinfo(pair.a.domain().info.get())};
    with_more->caps |= FI_HMEM;
    with_more->domain_attr->mr_mode |= FI_MR_HMEM;
    fid_ep* ep = nullptr;
    CHECK_EQ(fi_endpoint(pair.a.domain().domain.get(), with_more.get(), &ep, nullptr), -FI_EINVAL);
}

TEST(the_reply_keeps_the_mode_that_gives_device_buffers_descriptors)
{
    const Info hints = hints_for(with_devices);
    for (const int others : {0, FI_MR_LOCAL | FI_MR_ALLOCATED}) {
        hints->domain_attr->mr_mode = FI_MR_HMEM | others;
        const Info reply = find_info(hints.get());
        CHECK_EQ(reply->domain_attr->mr_mode, FI_MR_HMEM);
        CHECK(reply->caps & reply->tx_attr->caps & reply->rx_attr->caps & FI_HMEM);
    }
    hints->domain_attr->mr_mode = 0;
    CHECK_CONTAINS(refusal_of(*hints), "FI_HMEM without FI_MR_HMEM");
}

TEST(with_no_device_it_is_refused)
{
    const Setting none{"CUDA_VISIBLE_DEVICES", ""};
    CHECK_CONTAINS(refusal(), "CUDA_ERROR_NO_DEVICE");
}

TEST(a_process_that_uses_another_make_is_refused_so_that_its_mpi_copies_through_the_host)
{
    const std::string library =
        std::string{std::getenv("WEFT_BUILD")} + "/test/device/.libs/libhsa-runtime64.so.1";
    CHECK(dlopen(library.c_str(), RTLD_NOW) != nullptr);
    CHECK_CONTAINS(refusal(), "this process uses ROCm");
}

TEST(a_forked_child_is_refused_and_its_parent_goes_on)
{
    Pair pair{with_devices};
    const Registered from{pair.a, pattern(MiB, 1)};
    const Registered to{pair.b, blank(MiB)};
    Process{[](const Channel&) { CHECK_CONTAINS(refusal(), "CUDA cannot start"); },
            Process::Ending::abrupt}
        .join();
    from.send(B);
    succeeds(to.receive());
    check_pattern(to.read(), 1);
}

TEST(memory_that_weft_cannot_handle_is_refused_by_name)
{
    restart_with("FI_LOG_LEVEL", "warn");
    const Domain domain{with_devices};
    const DeviceMemory device{blank(KiB)};
    Bytes host = blank(KiB);
    const iovec on_device{device.data(), KiB};
    const iovec on_host{host.data(), KiB};
    const auto check_refused = [&](int error, std::string_view words, auto... arguments) {
        const Note note{"words", words};
        CHECK_CONTAINS(stderr_of([&] { CHECK_EQ(try_register(domain, arguments...), -error); }),
                       words);
    };
    const auto one = [](iovec piece) { return std::vector{piece}; };
    check_refused(FI_EOPNOTSUPP, "FI_HMEM_ROCR", one(on_device), FI_HMEM_ROCR);
    check_refused(FI_EOPNOTSUPP, "FI_HMEM_ZE", one(on_device), FI_HMEM_ZE);
    check_refused(FI_EOPNOTSUPP, "the interface 77", one(on_device), 77U);
    check_refused(FI_EBADFLAGS, "FI_MR_DMABUF", one(on_device), FI_HMEM_CUDA, compat::mr_dmabuf);
    check_refused(FI_EINVAL, "CUDA has not allocated", one(on_host), FI_HMEM_CUDA);
    check_refused(FI_EINVAL, "CUDA has not allocated", one({device.data(), 64 * GiB}),
                  FI_HMEM_CUDA);
    check_refused(FI_EINVAL, "or in one context", std::vector{on_host, on_device}, FI_HMEM_SYSTEM);
    CHECK_EQ(try_register(domain, one(on_device), FI_HMEM_CUDA, FI_HMEM_DEVICE_ONLY), 0);
}

TEST(device_memory_that_is_registered_without_a_label_is_not_taken_for_the_hosts)
{
    Pair pair{with_devices};
    const DeviceMemory device{blank(64)};
    const Owned<fid_mr> region = open_region(pair.b.domain(), std::array{iovec{device.data(), 64}});
    const Op& written = write(pair.a, {B, 0, fi_mr_key(region.get())}, 64);
    succeeds(written);
    check_pattern(device.read(), written.seed);
}

TEST(a_buffer_outside_its_device_region_is_refused)
{
    Pair pair{with_devices};
    const Registered device{pair.a, blank(64)};
    Op& op = pair.a.outgoing(0);
    CHECK_EQ(fi_tsend(pair.a.ep(), device.data() + 1, 64, device.descriptor(), B, 0, &op),
             -FI_EINVAL);
    CHECK_EQ(fi_trecv(pair.a.ep(), device.data() - 1, 8, device.descriptor(), B, 0, 0, &op),
             -FI_EINVAL);
    check_pending(op);
}

TEST(weft_says_that_it_needs_cudas_calls_and_cannot_promise_p2p)
{
    const Domain domain{with_devices};
    const Owned<fid_ep> ep = domain.open_endpoint();
    CHECK_EQ(set_option(ep.get(), compat::opt_cuda_api_permitted, false), -FI_EOPNOTSUPP);
    CHECK_EQ(set_option(ep.get(), compat::opt_cuda_api_permitted, true), 0);
    bool is_permitted = false;
    std::size_t size = sizeof is_permitted;
    CHECK_EQ(
        fi_getopt(&ep->fid, FI_OPT_ENDPOINT, compat::opt_cuda_api_permitted, &is_permitted, &size),
        0);
    CHECK(is_permitted);
    CHECK_EQ(set_option(ep.get(), FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);

    const Endpoint enabled{with_devices};
    CHECK_EQ(set_option(enabled.ep(), FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_PREFERRED}), 0);
    CHECK_EQ(set_option(enabled.ep(), FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_DISABLED}),
             -FI_EOPNOTSUPP);
}

TEST(either_side_can_keep_a_transfer_off_the_others_device)
{
    for (const std::string_view who : {"nobody", "sender", "receiver", "environment"}) {
        const Note note{"disabled by", who};
        const Setting everywhere{"FI_HMEM_DISABLE_P2P", who == "environment" ? " Yes" : nullptr};
        const auto options_of = [&](std::string_view side) {
            Options options = with_devices;
            options.device_p2p = who == side ? FI_HMEM_P2P_DISABLED : FI_HMEM_P2P_PREFERRED;
            return options;
        };
        Endpoint a{options_of("sender")};
        Endpoint b{options_of("receiver")};
        introduce({&a, &b});
        succeeds(a.send(B, 8, {.tag = 1, .flags = FI_DELIVERY_COMPLETE}));
        const Registered from{a, pattern(MiB, 1)};
        const Registered to{b, blank(MiB)};
        from.send(B);
        succeeds(to.receive());
        check_pattern(to.read(), 1);
        CHECK_EQ(bytes_between_devices(b), who == "nobody" ? MiB : 0);
    }
}

} // namespace weft::test
