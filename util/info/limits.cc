#include "host.h"

#include "cli/text.h"
#include "cli/units.h"

#include <linux/membarrier.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::info {
namespace {

constexpr const char* where_limits_are_set = "in /etc/security/limits.conf, or as the launcher's";

rlimit limit_on(int resource)
{
    rlimit limit{};
    getrlimit(resource, &limit);
    return limit;
}

Finding judge_memlock(bool uses_rdma)
{
    const rlimit limit = limit_on(RLIMIT_MEMLOCK);
    if (limit.rlim_cur == RLIM_INFINITY)
        return {"memlock", Verdict::ok, "unlimited"};
    if (!uses_rdma)
        return {"memlock", Verdict::ok, format_size(limit.rlim_cur), "only RDMA needs it"};
    return {"memlock", Verdict::warning, format_size(limit.rlim_cur),
            "past it, RDMA copies its data or gives way to TCP",
            limit.rlim_max == RLIM_INFINITY
                ? "ulimit -l unlimited"
                : "set '* - memlock unlimited' " + std::string(where_limits_are_set) +
                      " LimitMEMLOCK=infinity"};
}

Finding judge_descriptors()
{
    constexpr rlim_t ample = 8192;
    const rlimit limit = limit_on(RLIMIT_NOFILE);
    if (limit.rlim_cur >= ample)
        return {"descriptors", Verdict::ok, std::to_string(limit.rlim_cur), "each peer takes one"};
    return {"descriptors", Verdict::warning, std::to_string(limit.rlim_cur),
            "each peer takes one, so a process can reach fewer peers than that",
            limit.rlim_max >= ample
                ? "ulimit -n " + std::to_string(limit.rlim_max)
                : "set '* - nofile 65536' " + std::string(where_limits_are_set) + " LimitNOFILE"};
}

Finding judge_ptrace_scope()
{
    const std::string scope = contents_of("/proc/sys/kernel/yama/ptrace_scope").substr(0, 1);
    if (scope.empty() || scope == "0")
        return {"ptrace scope", Verdict::ok, scope.empty() ? "not restricted" : scope};
    return {"ptrace scope", Verdict::warning, scope,
            "weft then copies long local payloads twice, which is slower on some machines, and it "
            "can keep out debuggers and MPI's own shared memory",
            "to allow those: sysctl kernel.yama.ptrace_scope=0"};
}

Finding judge_membarrier()
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0)
        return {"membarrier", Verdict::ok, "available"};
    return {"membarrier", Verdict::warning, "refused", "every call takes a mutex",
            "allow that system call in the container's seccomp profile"};
}

} // namespace

Section describe_limits(bool uses_rdma)
{
    return {
        "limits",
        "Limits",
        {judge_memlock(uses_rdma), judge_descriptors(), judge_ptrace_scope(), judge_membarrier()}};
}

} // namespace weft::info
