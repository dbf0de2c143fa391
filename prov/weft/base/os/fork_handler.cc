#include "base/os/fork_handler.h"

#include <pthread.h>
#include <unistd.h>

namespace weft {
namespace {

// Never destroyed: endpoints may be closed after the static destructors have run.
struct Registry {
    ForkMutex mutex;
    List<ForkHandler> members;
    std::atomic<pid_t> forking{0}; // the parent, while a fork holds the mutex
};
static_assert(std::is_trivially_destructible_v<Registry>);
[[gnu::init_priority(101)]] Registry registry;

void end_fork()
{
    registry.forking = 0;
    registry.mutex.unlock();
}

} // namespace

void ForkMutex::lock()
{
    if (!is_held_by_this_thread()) {
        mutex_.lock();
        owner_ = __builtin_thread_pointer();
    }
    ++depth_;
}

void ForkMutex::unlock()
{
    if (--depth_ > 0)
        return;
    owner_ = nullptr;
    mutex_.unlock();
}

ForkHandler::ForkHandler(std::function<void()> in_child)
    : ListHook{}, in_child_(std::move(in_child))
{
    const auto no_fork = block_forks();
    registry.members.push_back(*this);
}

ForkHandler::~ForkHandler()
{
    const auto no_fork = block_forks();
    registry.members.remove(*this);
}

std::unique_lock<ForkMutex> ForkHandler::block_forks()
{
    catch_up_with_fork(); // or what the caller makes would be dropped with the rest
    return std::unique_lock{registry.mutex};
}

// It takes no lock before it knows, since a fork that runs no handlers may leave that held.
void ForkHandler::catch_up_with_fork()
{
    const pid_t parent = registry.forking;
    if (parent != 0 && parent != getpid() && registry.mutex.is_held_by_this_thread())
        run_all();
}

void ForkHandler::run_all()
{
    registry.members.for_each([](const ForkHandler& member) { member.in_child_(); });
    end_fork();
}

void ForkHandler::install()
{
    const auto prepare = [] {
        const auto no_other_fork = block_forks();
        if (registry.forking.exchange(getpid()) == 0)
            registry.mutex.lock();
    };
    const auto in_parent = [] {
        const std::lock_guard lock{registry.mutex};
        if (registry.forking != 0)
            end_fork();
    };
    const auto in_child = [] {
        const std::lock_guard lock{registry.mutex};
        if (registry.forking != 0)
            run_all();
    };
    [[maybe_unused]] static const int once = pthread_atfork(prepare, in_parent, in_child);
}

} // namespace weft
